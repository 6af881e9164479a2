// Package python is the helper process behind the Python package, which cannot load Go: that hangs after fork(2).
//
// A client connects to a Unix socket and sends a greeting: four bytes of Version. The helper answers
// with its own four and a sealed memfd. From then on each message is a length in four bytes and that much JSON.
// The client sends a batch of operations, and the helper replies until it has sent their results. Data lies in the memfd. Paths and handles are bytes, and so are in base64.
// The helper keeps nothing for a connection, so a client gives up a batch by closing it.
package python

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"syscall"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/stats"
)

// Version is that of the protocol. python/rdmafs/_helper.py has it too.
const Version = 3

const (
	memorySize    = 32 << 20
	maxRequest    = 64 << 20
	maxOperations = 4096
	// maxHandle is NFS4_FHSIZE, with room for the prefix of a referral.
	maxHandle = 256
)

// batch is a request. Its operations run in parallel, on paths from the top of the server that Source names.
type batch struct {
	Source, Options string
	Umask           nfs.Mode
	Operations      []operation
	// Progress asks for replies that say how far the batch has come.
	Progress bool
}

type operation struct {
	Op string
	// Other is a second path: on the server, or for get and put on this machine.
	Path, Other []byte
	// OtherSource and OtherOptions name the server of Other, if that is not the batch's.
	OtherSource, OtherOptions string
	// Inode is the number of the file to append to.
	Inode uint64
	// Handle, from an earlier result, stands in for the lookup of Path. Size is the last one seen, or for truncate the new one.
	Handle []byte
	Size   int64
	// Start and End are the range to read. Without a handle, a negative one counts from the file's end, as in Python.
	Start int64
	End   *int64
	// Most, unless it is 0, bounds how much of the range is read now.
	Most int64
	// At and Length are the part of the shared memory that holds the data to write.
	At, Length int
	// Extents say where that data goes, in the order in which it was written.
	Extents []extent
	// Flags is a mode of Python's open, less the "b". It is "r" to make parents or remove a tree, and "x" to refuse a name that is taken.
	Flags string
	// Parents has the missing directories above a new file made.
	Parents bool
	// Mode is for chmod and mkdir.
	Mode nfs.Mode
	// Private keeps a new file from all but its owner.
	Private bool
	// Depth bounds a listing.
	Depth int
}

type extent struct {
	Start  int64
	Length int
}

func (op *operation) has(flag string) bool { return strings.Contains(op.Flags, flag) }

func (op *operation) onlyReadsPath() bool {
	switch op.Op {
	case "stat", "list", "resolve", "read", "get", "copy", "stats":
		return true
	}
	return op.Op == "open" && op.Flags == "r"
}

// isWithin reports whether the operation keeps to a shared memory of that size, and to the offsets that a file can have.
func (op *operation) isWithin(memory int) bool {
	if op.At < 0 || op.Length < 0 || op.At > memory-op.Length || len(op.Handle) > maxHandle || op.Size < 0 || op.Most < 0 {
		return false
	}
	left := op.Length
	for _, e := range op.Extents {
		if e.Start < 0 || e.Length < 0 || e.Length > left || e.Start > engine.ToEnd-int64(e.Length) {
			return false
		}
		left -= e.Length
	}
	return true
}

// reply is a batch's last if it has Results.
type reply struct {
	Results []result `json:",omitempty"`
	// Retire says that the helper closes the connection now.
	Retire bool `json:",omitempty"`
	// Done has the indexes of the operations that have succeeded since the last reply. Bytes is all that the batch has copied.
	Done  []int `json:",omitempty"`
	Bytes int64 `json:",omitempty"`
	// Log has what the helper has logged, and told no client yet.
	Log []logLine `json:",omitempty"`
}

type result struct {
	Errno   syscall.Errno `json:",omitempty"`
	Message string        `json:",omitempty"`
	// OfExport says that the failure is that of reaching the export, and says nothing of the path.
	OfExport bool   `json:",omitempty"`
	Info     *info  `json:",omitempty"`
	Entries  []info `json:",omitempty"`
	// Forbidden has the directories that a listing had to pass over.
	Forbidden [][]byte `json:",omitempty"`
	// Real is a resolved path, with no link above its last name. Followed is where it leads if that name is a link.
	Real, Followed []byte `json:",omitempty"`
	// Source and Options are those of a named export.
	Source, Options string        `json:",omitempty"`
	Stats           *stats.Report `json:",omitempty"`
	// Transport is that of the first connection in Stats.
	Transport string `json:",omitempty"`
	// A read has put Length bytes at At. If Start is less than End, there was no room for that range. An append has ended at End.
	At, Length int   `json:",omitempty"`
	Start, End int64 `json:",omitempty"`
}

type info struct {
	Name, Target, Handle []byte `json:",omitempty"`
	// Dangling says that a link leads to nothing within the export, so the attributes are its own.
	Dangling              bool `json:",omitempty"`
	Mode, UID, GID, Links uint32
	Size, Inode           uint64
	Atime, Mtime, Ctime   float64
}

func infoOf(name string, entry nfs.Entry) *info {
	a := &entry.Attr
	seconds := func(t nfs.Time) float64 { return float64(t.Seconds) + float64(t.Nanoseconds)/1e9 }
	return &info{
		Name: []byte(name), Mode: a.UnixMode(), UID: a.UID, GID: a.GID, Links: a.Links, Size: a.Size, Inode: a.FileID,
		Atime: seconds(a.Atime), Mtime: seconds(a.Mtime), Ctime: seconds(a.Ctime),
	}
}

func failure(err error) result {
	errno, known := errors.AsType[syscall.Errno](err)
	switch {
	case errors.Is(err, attach.ErrUnreachable):
		errno = syscall.ECONNREFUSED
	case errors.Is(err, fs.ErrInvalid):
		errno = syscall.EINVAL
	case !known:
		errno = syscall.EIO
	}
	_, ofExport := errors.AsType[exportFailure](err)
	return result{Errno: errno, Message: err.Error(), OfExport: ofExport}
}

// readBatch checks all that could make an operation reach outside a shared memory of that size.
func readBatch(r io.Reader, memory int) (b batch, err error) {
	var length uint32
	if err := binary.Read(r, binary.LittleEndian, &length); err != nil {
		return b, err
	}
	if length > maxRequest {
		return b, fmt.Errorf("a request of %d bytes", length)
	}
	text, err := io.ReadAll(io.LimitReader(r, int64(length)))
	if err == nil {
		err = json.Unmarshal(text, &b)
	}
	if err == nil && (len(b.Operations) == 0 || len(b.Operations) > maxOperations) {
		err = fmt.Errorf("a batch of %d operations", len(b.Operations))
	}
	for i := range b.Operations {
		op := &b.Operations[i]
		if !op.isWithin(memory) {
			err = fmt.Errorf("%q has a range or a handle that is out of bounds", op.Op)
		}
	}
	return b, err
}

func writeReply(w io.Writer, r *reply) error {
	text, err := json.Marshal(r)
	if err == nil {
		_, err = w.Write(append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...))
	}
	return err
}
