package cache

import (
	"context"
	"math"

	"golang.org/x/sync/semaphore"
)

// A file's openings share its gate, and the loss of one of its names has it alone.
const (
	opening    = 1
	displacing = math.MaxInt32
)

// gate keeps a file from being opened after it was found not to need a hidden name. It exists only while in use.
type gate struct {
	room *semaphore.Weighted
	// users is guarded by fs.mu.
	users int
}

// enterGate waits for a share of n's gate. leave gives it back.
func (fs *filesystem) enterGate(ctx context.Context, n *node, share int64) (leave func(), err error) {
	var g *gate
	locked(&fs.mu, func() {
		if n.gate == nil {
			n.gate = &gate{room: semaphore.NewWeighted(displacing)}
		}
		g = n.gate
		g.users++
	})
	depart := func() {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if g.users--; g.users == 0 {
			n.gate = nil
		}
	}
	if !g.room.TryAcquire(share) {
		if err := g.room.Acquire(ctx, share); err != nil {
			depart()
			return nil, err
		}
	}
	return func() {
		g.room.Release(share)
		depart()
	}, nil
}

// admitOpening enters n's gate, and waits out the removal of a hidden name, which may be the file's last.
func (fs *filesystem) admitOpening(ctx context.Context, n *node) (leave func(), err error) {
	if leave, err = fs.enterGate(ctx, n, opening); err != nil {
		return nil, err
	}
	// The reference keeps a hidden name from going during the opening.
	if c := fs.keepHidden(n); c != nil {
		leaveGate := leave
		leave = func() {
			c.unreference()
			leaveGate()
		}
	}
	if _, err = fs.awaitLostName(ctx, n); err != nil {
		leave()
		return nil, err
	}
	return leave, nil
}

// keepHidden returns n's content with a new reference, if it has a hidden name.
func (fs *filesystem) keepHidden(n *node) *content {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n.content == nil || n.content.hidden == nil {
		return nil
	}
	n.content.references++
	return n.content
}

// barOpens holds off the opening of whatever has the name l, until leave is called.
func (fs *filesystem) barOpens(ctx context.Context, l link) (leave func(), err error) {
	n := fs.known(l)
	if n == nil {
		return func() {}, nil
	}
	return fs.enterGate(ctx, n, displacing)
}
