package tree

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// Usage is du.
type Usage struct {
	// MaxDepth is how far below an operand directories are reported.
	MaxDepth uint
	// Apparent counts sizes, and not the space that is taken. Several says that the operands may overlap.
	Apparent, Several bool
	// Report is told the bytes below each directory, after those within it. It is called from many goroutines.
	Report   func(path string, bytes uint64)
	Complain Complain

	links hardLinks
	// seen holds what a later operand could lead to again.
	seen sync.Map
}

// Measure counts a file with several names once.
func (u *Usage) Measure(ctx context.Context, at Location) {
	if n, _, err := at.find(ctx, engine.KeepLink); err != nil {
		u.Complain("access", at.Name, err)
	} else {
		u.measure(ctx, engine.NewPool(), at, n, 0)
	}
}

func (u *Usage) counted(site *Site, n *engine.Node) (before bool) {
	if u.Several {
		_, before = u.seen.LoadOrStore(fileKey{site, n.Attr.FSID, n.Attr.FileID}, nil)
	} else if n.Attr.Type != nfs.Directory && n.Attr.Links > 1 {
		_, first := u.links.meet(site, &n.Attr)
		before = !first
	}
	return before
}

func (u *Usage) measure(ctx context.Context, pool *engine.Pool, at Location, n *engine.Node, depth uint) uint64 {
	site := at.Site
	if err := n.Describe(ctx, site.Ops); err != nil {
		u.Complain("access", n.Path(), err)
		return 0
	}
	if u.counted(site, n) {
		return 0
	}
	var total atomic.Uint64
	total.Store(n.Attr.Used)
	if u.Apparent {
		total.Store(n.Attr.Size)
	}
	if n.Attr.Type == nfs.Directory {
		if err := pool.Each(ctx, site.Ops, n, func(child *engine.Node) { total.Add(u.measure(ctx, pool, at, child, depth+1)) }); err != nil {
			u.Complain("list", n.Path(), err)
		}
	}
	switch {
	case ctx.Err() != nil:
	case depth == 0:
		u.Report(at.Name, total.Load())
	case n.Attr.Type == nfs.Directory && depth <= u.MaxDepth:
		u.Report(n.Path(), total.Load())
	}
	return total.Load()
}

// KiB is the unit in which du and the total of ls count.
const KiB = 1 << 10

// Size writes a number of bytes in a unit, rounded up, or else for people.
func Size(bytes, unit uint64, human bool) string {
	if human {
		return humanSize(bytes)
	}
	return fmt.Sprint(bytes/unit + min(bytes%unit, 1))
}

// humanSize writes a size as `du -h` does: rounded up, in powers of 1024, with a decimal below 10.
func humanSize(bytes uint64) string {
	size, unit := float64(bytes), -1
	for ; math.Ceil(size) >= 1024; unit++ {
		size /= 1024
	}
	switch tenths := math.Ceil(size * 10); {
	case unit < 0:
		return fmt.Sprint(bytes)
	case tenths < 100:
		return fmt.Sprintf("%.1f%c", tenths/10, "KMGTPE"[unit])
	}
	return fmt.Sprintf("%.0f%c", math.Ceil(size), "KMGTPE"[unit])
}
