package stats

import (
	"encoding/json"
	"sync"
	"time"
)

// Client counts what the RPC client of one mount does.
type Client struct {
	Calls Counter `json:"calls"`
	// BadCalls counts the calls that ended without results.
	BadCalls            Counter `json:"bad_calls"`
	Timeouts            Counter `json:"timeouts"`
	CredentialRefreshes Counter `json:"credential_refreshes"`
	BadVerifiers        Counter `json:"bad_verifiers"`
	Retransmits         Counter `json:"retransmits"`
	FailedConnects      Counter `json:"failed_connects"`
	// Interrupts counts the calls whose caller gave up.
	Interrupts Counter `json:"interrupts"`

	Operations Operations `json:"operations"`
	Waiting    Waiting    `json:"-"`
}

// Operation counts the calls of one procedure. Times are totals, in microseconds.
type Operation struct {
	Count         Counter `json:"count"`
	Errors        Counter `json:"errors"`
	Transmissions Counter `json:"transmissions"`
	Timeouts      Counter `json:"timeouts"`
	BytesSent     Counter `json:"bytes_sent"`
	BytesReceived Counter `json:"bytes_received"`
	// QueueTime ends when a call is last sent, and TotalTime when it is answered.
	QueueTime Counter `json:"queue_microseconds"`
	TotalTime Counter `json:"total_microseconds"`
}

// Latency returns the mean time of a call.
func (o *Operation) Latency() time.Duration {
	return time.Duration(o.TotalTime.Load()/max(o.Count.Load(), 1)) * time.Microsecond
}

// Operations holds an Operation for each procedure that has been called.
type Operations struct{ byName sync.Map }

// Named returns the counters of one procedure.
func (o *Operations) Named(name string) *Operation {
	found, ok := o.byName.Load(name)
	if !ok {
		found, _ = o.byName.LoadOrStore(name, &Operation{})
	}
	return found.(*Operation)
}

// All returns the counters by procedure name.
func (o *Operations) All() map[string]*Operation {
	all := map[string]*Operation{}
	for name, operation := range o.byName.Range {
		all[name.(string)] = operation.(*Operation)
	}
	return all
}

// MarshalJSON implements json.Marshaler.
func (o *Operations) MarshalJSON() ([]byte, error) { return json.Marshal(o.All()) }

// UnmarshalJSON implements json.Unmarshaler.
func (o *Operations) UnmarshalJSON(text []byte) error {
	var all map[string]*Operation
	err := json.Unmarshal(text, &all)
	for name, operation := range all {
		o.byName.Store(name, operation)
	}
	return err
}

// Connection is the state of one of a client's connections, and its counters.
type Connection struct {
	// State is "connected", "connecting" or "standby". The next fields describe the latest connection.
	State         string `json:"state"`
	Protocol      string `json:"protocol"`
	Provider      string `json:"provider,omitempty"`
	Device        string `json:"device,omitempty"`
	Local         string `json:"local"`
	Remote        string `json:"remote"`
	InlineSend    int    `json:"inline_send,omitempty"`
	InlineReceive int    `json:"inline_receive,omitempty"`
	Connects      int64  `json:"connects"`
	LastError     string `json:"last_error,omitempty"`
	*Link
}

// Cache counts what a mount's cache does.
type Cache struct {
	// BytesRead and BytesWritten are what the kernel asked of the cache.
	BytesRead    Counter `json:"bytes_read"`
	BytesWritten Counter `json:"bytes_written"`

	AttributeHits   Counter `json:"attribute_hits"`
	AttributeMisses Counter `json:"attribute_misses"`
	NameHits        Counter `json:"name_hits"`
	NameMisses      Counter `json:"name_misses"`
	PrefetchHits    Counter `json:"prefetch_hits"`
	PrefetchMisses  Counter `json:"prefetch_misses"`
	// GuessedBytes were fetched before a program asked for them. GuessedFiles counts the files that were so in bulk.
	GuessedBytes Counter `json:"guessed_bytes"`
	GuessedFiles Counter `json:"guessed_files"`
	// RewrittenBytes were sent again because the server may have lost them.
	RewrittenBytes Counter `json:"rewritten_bytes"`

	// UnwrittenBytes are not yet safe on the server. MemoryBytes hold them and what is prefetched.
	UnwrittenBytes Counter `json:"unwritten_bytes"`
	MemoryBytes    Counter `json:"memory_bytes"`
	Inodes         Counter `json:"inodes"`
	// OpenFiles includes those that are being closed in the background.
	OpenFiles Counter `json:"open_files"`

	// These are 0 without a disk cache. DiskBytes is the part of its capacity that is in use, by any mount.
	DiskHitBytes      Counter `json:"disk_hit_bytes"`
	DiskMissBytes     Counter `json:"disk_miss_bytes"`
	DiskEvictedBytes  Counter `json:"disk_evicted_bytes"`
	DiskBytes         Counter `json:"disk_bytes"`
	DiskCapacityBytes Counter `json:"disk_capacity_bytes"`
}
