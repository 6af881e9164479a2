package tree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"syscall"
	"time"

	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
)

// The copy of a large file keeps renaming its part, to record how much of it is committed. A later copy of the same version of the
// source takes the part over by renaming it too, which only one can do.
//
// An owner on another machine is taken for dead after takeOverAfter, and may only be stalled. That is safe: it writes no data that
// it has read more than renewAfter after its last rename, and its next rename fails. So whatever it still writes was read before the
// takeover, from the version that the new owner is copying.

const (
	// Smaller files are not worth the renames.
	resumableSize = 64 << 20
	// A record is written for each recordStep bytes, but at most maxRecords times for that reason.
	recordStep = 16 << 20
	maxRecords = 64

	renewAfter    = 10 * time.Second
	takeOverAfter = 2 * time.Minute
	// bytesPerPage keeps the search for a part in a long directory cheap beside the copy that it may save.
	bytesPerPage = 8 << 20
	// sampleSize is how much of each end of a part is compared with the source.
	sampleSize = 256 << 10
)

var errTakenOver = errors.New("another copy has taken over its part, or removed it")

func hashOf(values ...any) uint64 {
	hash := fnv.New64a()
	fmt.Fprintln(hash, values...)
	return hash.Sum64()
}

// versionHash leaves out the filesystem's number, which differs between the machines that mount it.
func versionHash(a *nfs.Attr) uint64 {
	return hashOf(a.FileID, a.Size, a.Mtime.Seconds, a.Mtime.Nanoseconds, a.Ctime.Seconds, a.Ctime.Nanoseconds, uint64(a.Change))
}

// resumable is the part of a large file, which is open.
type resumable struct {
	*part
	site    *Site
	source  *engine.Original
	created *nfs.Created
	// renewed is when the last rename began, and committed what the copy has last reported.
	renewed   time.Time
	committed int64
	// lost is the failure of a local sync. Linux reports that once, and the next sync succeeds without the data.
	lost error
}

// fillResumable runs a copy into a new part, or into an earlier one that then takes the place of created.
func (j job) fillResumable(ctx context.Context, t target, p *part, created *nfs.Created, c engine.Copy) error {
	p.Was, p.parsed.target, p.parsed.source = created.Handle, hashOf(t.Name.Name), versionHash(&c.From.Attr)
	r := &resumable{part: p, site: j.to.Site, source: c.From, created: created, renewed: time.Now()}
	if err := r.takeOver(ctx, j.to.findParts(ctx, t.in, c.From.Size/bytesPerPage)); err != nil {
		p.isKept = ctx.Err() != nil && p.parsed.committed > 0
		return err
	}
	c.To, c.Start = created.File, r.committed
	c.Checkpoint = func(committed int64) error { return r.checkpoint(ctx, committed) }
	size, err := c.Transfer(ctx)
	if err != nil {
		r.giveUp(ctx, err)
		return err
	}
	if err := r.find(ctx, &created.Entry); err != nil {
		return err
	}
	return c.From.CheckFile(ctx, c.Ops, created.Entry, size)
}

// takeOver carries on with the longest part that fits, if there is one. It removes the other parts of the same target whose copies have ended.
func (r *resumable) takeOver(ctx context.Context, found []partName) error {
	found = slices.DeleteFunc(slices.Clone(found), func(p partName) bool { return p.version != recordVersion || p.target != r.parsed.target })
	slices.SortFunc(found, func(a, b partName) int { return cmp.Compare(b.committed, a.committed) })
	fresh := &r.created.Attr // It shows the server's time, and whom the server takes us for.
	for _, earlier := range found {
		name := nfs.Name{Dir: r.Dir, Name: earlier.String()}
		entry, _, err := r.site.Ops.Lookup(ctx, nil, name)
		if err != nil || entry.Attr.UID != fresh.UID || !earlier.hasNoOwner(fresh.Ctime.Time().Sub(entry.Attr.Ctime.Time()), takeOverAfter) {
			continue
		}
		name.Was = entry.Handle
		if r.committed > 0 || !r.fits(ctx, earlier, entry) {
			_, _ = r.site.Ops.Remove(ctx, nil, name, false) // It only takes space.
		} else if err := r.adopt(ctx, name, entry, earlier.committed); err != nil {
			return fmt.Errorf("resuming the copy: %w", err)
		}
	}
	return nil
}

// fits reports whether a part is what this copy would have made so far. The samples tell it from another of our files, which
// anybody who may write to the directory could have given its name.
func (r *resumable) fits(ctx context.Context, name partName, entry nfs.Entry) bool {
	has, fresh, end := &entry.Attr, &r.created.Attr, name.committed
	return name.source == r.parsed.source && end <= r.source.Size && end <= int64(has.Size) &&
		has.Type == nfs.Regular && has.Links == 1 && has.GID == fresh.GID && has.Mode == fresh.Mode &&
		r.site.agrees(ctx, entry, r.source.Source, 0, min(sampleSize, end)) && r.site.agrees(ctx, entry, r.source.Source, max(0, end-sampleSize), end)
}

// adopt puts an earlier part in the place of the new one, unless another copy is quicker.
func (r *resumable) adopt(ctx context.Context, name nfs.Name, entry nfs.Entry, committed int64) error {
	fresh := *r.part
	r.Name, r.parsed.committed = name, committed
	if err := r.rename(ctx, r.parsed); err != nil {
		*r.part = fresh
		return ctx.Err()
	}
	defer func() { _, _ = r.site.Ops.Remove(ctx, nil, fresh.Name, false) }() // It is empty, and otherwise the next copy does it.
	if err := r.find(ctx, &entry); err != nil {
		return err
	}
	file, err := r.site.openOwn(ctx, entry)
	if err != nil {
		return err
	}
	_ = r.created.File.Close(ctx)
	r.created.Entry, r.created.File, r.committed = entry, file, committed
	// What lies beyond may have been lost in a restart, and would show through the source's holes.
	_, err = file.SetAttr(ctx, nfs.SetAttr{Size: new(uint64(committed))})
	return err
}

// openOwn opens one of our files for writing, even if it was made read-only.
func (s *Site) openOwn(ctx context.Context, file nfs.Entry) (nfs.File, error) {
	setMode := func(mode nfs.Mode) (err error) {
		if file.Attr.Mode&private != private {
			_, err = s.Ops.SetAttr(ctx, nil, file.Handle, nfs.SetAttr{Mode: &mode})
		}
		return err
	}
	if err := setMode(file.Attr.Mode | private); err != nil {
		return nil, err
	}
	opened, err := s.Ops.Open(ctx, nil, file.Handle, nfs.OpenWrite)
	if err != nil {
		return nil, err
	}
	if err := setMode(file.Attr.Mode); err != nil {
		return nil, errors.Join(err, opened.File.Close(ctx))
	}
	return opened.File, nil
}

func (r *resumable) checkpoint(ctx context.Context, committed int64) error {
	r.committed = committed
	if committed-r.parsed.committed < max(recordStep, r.source.Size/maxRecords) && time.Since(r.renewed) < renewAfter {
		return ctx.Err()
	}
	return r.record(ctx, r.parsed.pid)
}

// record writes what is committed into the part's name.
func (r *resumable) record(ctx context.Context, owner int) error {
	if !r.site.Remote && r.lost == nil { // A local write counts as committed at once.
		_, _, r.lost = r.created.File.Commit(ctx)
	}
	if r.lost != nil {
		return r.lost
	}
	next := r.parsed
	next.pid, next.committed = owner, r.committed
	return r.rename(ctx, next)
}

func (r *resumable) rename(ctx context.Context, next partName) error {
	next.version = recordVersion
	next.random++ // A rename to the same name would not show that the owner lives.
	began, name := time.Now(), nfs.Name{Dir: r.Dir, Name: next.String()}
	if err := ctx.Err(); err != nil {
		return err
	}
	if _, _, err := r.site.Ops.Rename(ctx, nil, r.Name, name); nfs.IsGone(err) {
		return errTakenOver
	} else if err != nil {
		return err
	}
	name.Was = r.Was
	r.Name, r.parsed, r.renewed = name, next, began
	return nil
}

// find renews the part's handle, which for a local file has ended with its old name.
func (r *resumable) find(ctx context.Context, part *nfs.Entry) error {
	now, _, err := r.site.Ops.Lookup(ctx, nil, r.Name)
	if errors.Is(err, syscall.ENOENT) || err == nil && now.Attr.FileID != part.Attr.FileID {
		return errTakenOver
	}
	part.Handle, r.Was = now.Handle, now.Handle
	return err
}

// giveUp leaves the part for a later copy, unless it is of no use or takes space that has run out.
func (r *resumable) giveUp(ctx context.Context, cause error) {
	for _, final := range []error{syscall.ENOSPC, syscall.EDQUOT, syscall.EFBIG, syscall.ESTALE, errTakenOver} {
		if errors.Is(cause, final) {
			return
		}
	}
	if r.committed > 0 {
		ctx, cancel := tidying(ctx)
		defer cancel()
		_ = r.record(ctx, noOwner) // Otherwise the last record stands, and its owner is soon dead.
		r.isKept = r.parsed.committed > 0
	}
}
