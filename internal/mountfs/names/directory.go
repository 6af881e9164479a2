package names

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"rdmafs/internal/mountfs/moment"
	"rdmafs/internal/sys/invariant"
)

const (
	// maxAbsent bounds how many absent names a directory remembers.
	maxAbsent = 4096
	// namesAtOnce is how many names are gone through before others may have the directory's mutex.
	namesAtOnce = 256
)

// validity says which facts about a directory are too old.
type validity struct {
	// invalidated is when another client's change was last noticed, and mutated when this mount last altered the names.
	invalidated, mutated moment.Latest
}

func (v *validity) trusts(confirmed moment.Moment) bool { return confirmed > v.invalidated.Get() }

// Directory is the names of one directory.
type Directory[T any] struct {
	Node  *Node[T]
	Pages Pages
	clock *moment.Clock
	valid validity
	// size counts the names, present and absent.
	size atomic.Int64

	mu invariant.Mutex
	// names keeps those that are no longer trusted too, which the kernel may still use to unlink an open file.
	names  map[string]Binding[T]
	absent map[string]moment.Moment
	// leases says until when the kernel may use a name without asking.
	leases map[string]moment.Moment
	// silly has the objects that this mount has given a silly name here.
	silly map[string]T
}

// Binding is what a name stands for.
type Binding[T any] struct {
	Node *Node[T]
	// Confirmed is 0 for a name that is not to be trusted.
	Confirmed moment.Moment
	// Listed says that the name came from a listing and has not been looked up since.
	Listed bool
	// Usurped says that it has stood for another node, which another client replaced. The kernel may be at work on that one still.
	Usurped bool
}

// Init ties the directory to its own node.
func (d *Directory[T]) Init(node *Node[T], clock *moment.Clock) {
	d.Node, d.clock, d.mu.Guards, d.Pages.valid = node, clock, d, &d.valid
}

// CheckLocked implements invariant.Checker.
func (d *Directory[T]) CheckLocked() {
	invariant.Require(d.size.Load() == int64(len(d.names)+len(d.absent)), "the names are counted")
	invariant.Require(len(d.absent) <= maxAbsent && len(d.leases) <= len(d.names), "absent names and leases are bounded")
}

func (d *Directory[T]) with(work func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	work()
	d.countLocked()
}

func (d *Directory[T]) countLocked() { d.size.Store(int64(len(d.names) + len(d.absent))) }

// Size counts the names, present and absent. It takes no lock.
func (d *Directory[T]) Size() int64 { return d.size.Load() }

// Invalidate stops trusting every name, and reports whether the kernel may hold any. It takes no lock.
func (d *Directory[T]) Invalidate() bool {
	d.valid.invalidated.Raise(d.clock.Stamp())
	return d.Size() > 0
}

// Trusts reports whether what was confirmed at a moment still holds. It takes no lock.
func (d *Directory[T]) Trusts(confirmed moment.Moment) bool { return d.valid.trusts(confirmed) }

// TakeOutdated implements pagecache.Leases.
func (d *Directory[T]) TakeOutdated() (names []string) {
	now := d.clock.Now()
	d.with(func() {
		eachLocked(d, d.leases, func(name string, until moment.Moment) {
			if d.valid.trusts(d.names[name].Confirmed) {
				return
			}
			delete(d.leases, name)
			if until > now {
				names = append(names, name)
			}
		})
		if len(d.leases) == 0 {
			d.leases = nil
		}
	})
	return names
}

// eachLocked visits the entries of one of d's maps, and lets others have the mutex now and then.
func eachLocked[T, V any](d *Directory[T], entries map[string]V, visit func(string, V)) {
	visited := 0
	for name, value := range entries {
		visit(name, value)
		if visited++; visited%namesAtOnce == 0 {
			d.countLocked()
			d.mu.Mutex.Unlock()
			d.mu.Lock()
		}
	}
}

// Knowledge is all that is known of one name. Its Node is nil unless the name is bound.
type Knowledge[T any] struct {
	Binding[T]
	// IsTrusted is of the binding, or else of the name's absence.
	IsTrusted bool
	// WasAbsent says that the name was last seen to stand for nothing, however long ago.
	WasAbsent bool
	// LeasedUntil is how long the kernel may use the name without asking.
	LeasedUntil moment.Moment
}

// Find returns what is known of a name.
func (d *Directory[T]) Find(name string) (k Knowledge[T]) {
	d.with(func() {
		k.Binding, k.LeasedUntil = d.names[name], d.leases[name]
		absent, wasAbsent := d.absent[name]
		k.IsTrusted, k.WasAbsent = d.valid.trusts(max(k.Confirmed, absent)), wasAbsent
	})
	return k
}

// Sorted returns the names that are bound.
func (d *Directory[T]) Sorted() (names []string) {
	d.with(func() { eachLocked(d, d.names, func(name string, _ Binding[T]) { names = append(names, name) }) })
	slices.Sort(names)
	return names
}

// unbindLocked forgets all about a name, and returns what it stood for.
func (d *Directory[T]) unbindLocked(name string) *Node[T] {
	n := d.names[name].Node
	if n != nil {
		n.remove(Link[T]{d, name})
	}
	delete(d.names, name)
	delete(d.absent, name)
	delete(d.leases, name)
	if len(d.names) == 0 { // Go's maps never give memory back.
		d.names, d.leases = nil, nil
	}
	return n
}

// loseLocked is unbindLocked for a name that has turned out to be wrong.
func (d *Directory[T]) loseLocked(name string) *Node[T] {
	n := d.unbindLocked(name)
	if n != nil {
		n.noteLoss(d.clock.Stamp(), d)
	}
	return n
}

// Unbind forgets a name, if it still stands for n.
func (d *Directory[T]) Unbind(name string, n *Node[T]) {
	d.with(func() {
		if d.names[name].Node == n {
			d.loseLocked(name)
		}
	})
}

// UnbindAll forgets every name.
func (d *Directory[T]) UnbindAll() {
	d.with(func() { eachLocked(d, d.names, func(name string, _ Binding[T]) { d.unbindLocked(name) }) })
}

func (d *Directory[T]) bindLocked(name string, b Binding[T], lease time.Duration) time.Duration {
	if d.names[name].Node != b.Node {
		b.Usurped = d.loseLocked(name) != nil
	}
	b.Usurped = b.Usurped || d.names[name].Usurped
	if !b.Node.add(Link[T]{d, name}) {
		return 0
	}
	put(&d.names, name, b)
	d.countLocked() // Before the check below, so that Invalidate cannot miss the lease.
	if lease == 0 || !d.valid.trusts(b.Confirmed) {
		return 0
	}
	put(&d.leases, name, d.clock.Now().Add(lease))
	return lease
}

// Bind records a name that this mount has made. It returns how long the kernel may use it, which is lease or nothing.
func (d *Directory[T]) Bind(name string, b Binding[T], lease time.Duration) (granted time.Duration) {
	d.with(func() { granted = d.bindLocked(name, b, lease) })
	return granted
}

// Rebind is Bind for a name that must still stand for the same node.
func (d *Directory[T]) Rebind(name string, b Binding[T], lease time.Duration) (granted time.Duration, bound bool) {
	d.with(func() {
		if bound = d.names[name].Node == b.Node; bound {
			granted = d.bindLocked(name, b, lease)
		}
	})
	return granted, bound
}

// BindFound is Bind for a name that a call has found. If a change of ours has overtaken that call, the name is not trusted.
func (d *Directory[T]) BindFound(name string, b Binding[T], sent moment.Moment, lease time.Duration) (granted time.Duration) {
	d.with(func() {
		if sent > d.valid.mutated.Get() {
			granted = d.bindLocked(name, b, lease)
		} else if d.names[name].Node == nil {
			d.bindLocked(name, Binding[T]{Node: b.Node}, 0)
		}
	})
	return granted
}

// MarkAbsent records that a call has not found a name, unless a change of ours has overtaken that call.
func (d *Directory[T]) MarkAbsent(name string, sent, confirmed moment.Moment) {
	d.with(func() {
		if sent < d.valid.mutated.Get() {
			return
		}
		d.loseLocked(name)
		if len(d.absent) >= maxAbsent {
			clear(d.absent)
		}
		put(&d.absent, name, confirmed)
	})
}

// NoteChange follows a call of ours that set out to change a name. It leaves the name unbound if the call succeeded, and
// untrusted if not. It returns what the name stood for. merge takes in the directory's attributes, and returns a new stamp.
func (d *Directory[T]) NoteChange(name string, succeeded bool, merge func() moment.Moment) (was *Node[T], confirmed moment.Moment) {
	d.with(func() {
		confirmed = merge()
		d.valid.mutated.Raise(confirmed)
		if old := d.names[name]; old.Node != nil && !d.valid.trusts(old.Confirmed) { // It may have been wrong already.
			old.Node.noteLoss(confirmed, nil)
		}
		if was = d.unbindLocked(name); was != nil && !succeeded {
			d.bindLocked(name, Binding[T]{Node: was}, 0)
		}
	})
	return was, confirmed
}

// AddSilly records a silly name, which is never bound.
func (d *Directory[T]) AddSilly(name string, object T) {
	d.with(func() {
		d.unbindLocked(name)
		put(&d.silly, name, object)
	})
}

// RemoveSilly follows the end of a silly name.
func (d *Directory[T]) RemoveSilly(name string) { d.with(func() { delete(d.silly, name) }) }

// SillyObjects returns those that have a silly name here.
func (d *Directory[T]) SillyObjects() (objects []T) {
	d.with(func() { objects = slices.Collect(maps.Values(d.silly)) })
	return objects
}

// MayBeSilly reports whether a name is one of the silly ones, or may have been when a call was sent.
func (d *Directory[T]) MayBeSilly(name string, sent moment.Moment) (silly bool) {
	d.with(func() { _, silly = d.silly[name] })
	return silly || sent < d.valid.mutated.Get()
}
