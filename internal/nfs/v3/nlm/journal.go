package nlm

import (
	"io"
	"sync"

	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

const (
	// recordSize holds an owner and a version 3 handle.
	recordSize = 80
	maxHandle  = 64
	maxRecords = 1 << 20
)

// Storage outlasts a crash of the daemon, though not of the machine.
type Storage interface {
	io.ReaderAt
	io.WriterAt
}

// journal lists who may hold a lock on which file, so that the next mount can release what a
// dead one left. FREE_ALL cannot do that: Linux's server knows clients by their address, and
// would drop the locks of every mount on this machine. It is kept as well as the storage allows.
type journal struct {
	storage Storage

	mu   sync.Mutex
	free []slot
	end  slot
}

// slot is the offset of a record.
type slot int64

func (j *journal) add(handle nfs.Handle, owner nfs.LockOwner) slot {
	j.mu.Lock()
	defer j.mu.Unlock()
	at := j.end
	if n := len(j.free); n > 0 {
		at, j.free = j.free[n-1], j.free[:n-1]
	} else {
		j.end += recordSize
	}
	record := xdr.NewEncoder(recordSize)
	record.Uint64(uint64(owner))
	record.String(string(handle))
	j.write(at, record.Bytes()[:recordSize])
	return at
}

func (j *journal) remove(at slot) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.write(at, make([]byte, recordSize))
	j.free = append(j.free, at)
}

func (j *journal) write(at slot, record []byte) {
	if j.storage != nil {
		_, _ = j.storage.WriteAt(record, int64(at))
	}
}

// empty reports whether no lock can be held.
func (j *journal) empty() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slot(len(j.free))*recordSize == j.end
}

// inherit returns what an earlier mount left, whose slots stay taken until they are removed. It comes before any add.
func (j *journal) inherit() map[slot]request {
	left, record := map[slot]request{}, make([]byte, recordSize)
	for ; j.storage != nil && j.end < maxRecords*recordSize; j.end += recordSize {
		if _, err := j.storage.ReadAt(record, int64(j.end)); err != nil {
			break
		}
		d := xdr.NewDecoder(record)
		r := request{Lock: nfs.Lock{Owner: nfs.LockOwner(d.Uint64()), Range: nfs.Range{Last: nfs.ToEnd}}}
		if r.handle = nfs.Handle(d.String(maxHandle)); r.handle == "" {
			j.free = append(j.free, j.end)
		} else {
			left[j.end] = r
		}
	}
	return left
}
