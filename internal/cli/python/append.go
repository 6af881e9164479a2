package python

import (
	"context"
	"strings"
	"sync"
	"syscall"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/sys/wait"
)

// append writes at the file's end. NFS has no such call, so the helper's clients take turns to ask for the size and write there.
func (r *running) append(at tree.Location, op *operation) (result, error) {
	for _, file := range []appendedFile{{host: strings.ToLower(r.server.Host), inode: op.Inode}, {handle: nfs.Handle(op.Handle)}} {
		if err := r.helper.appends.take(r.ctx, file); err != nil {
			return result{}, err
		}
		defer r.helper.appends.giveBack(file)
	}
	attr, err := at.Ops.GetAttr(r.ctx, nil, nfs.Handle(op.Handle))
	if err != nil {
		return result{}, err
	}
	if attr.Size > engine.ToEnd-uint64(op.Length) {
		return result{}, syscall.EFBIG
	}
	op.Extents = []extent{{int64(attr.Size), op.Length}}
	_, err = r.write(at, op)
	return result{End: int64(attr.Size) + int64(op.Length)}, err
}

// appendedFile is one of two ways to know a file. Its host and number hold across versions and exports, and its handle across the server's names.
// Two files that share either only wait for each other.
type appendedFile struct {
	host   string
	inode  uint64
	handle nfs.Handle
}

// appendTurns admits one append to each file at a time.
type appendTurns struct {
	mu sync.Mutex
	// busy has the files that are being appended to, each with those who wait for it.
	busy map[appendedFile]*wait.Cond
}

func (t *appendTurns) take(ctx context.Context, file appendedFile) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.busy[file] != nil {
		if err := t.busy[file].Wait(ctx, &t.mu); err != nil {
			return err
		}
	}
	if t.busy == nil {
		t.busy = map[appendedFile]*wait.Cond{}
	}
	t.busy[file] = &wait.Cond{}
	return nil
}

func (t *appendTurns) giveBack(file appendedFile) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.busy[file].Broadcast()
	delete(t.busy, file)
}
