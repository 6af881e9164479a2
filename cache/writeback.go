package cache

import (
	"context"
	"slices"

	"rdmafs/internal/nfs"
)

const (
	// maxSending bounds one file's WRITEs in flight, and maxGathering the partial extents that wait for more.
	maxSending   = 32
	maxGathering = 64
	// commitBatch is the least that is worth a COMMIT of its own. One runs at a time, so a slow disk gets larger batches.
	commitBatch = 16 << 20
	// maxExtents bounds one file's extents, and with that the cost of going through them.
	maxExtents = 4096
	// maxSetbacks is when a range is written stably, so that a program that keeps rewriting it cannot hold a flush up.
	maxSetbacks = 2
)

// writeState is a file's data on its way to the server. Data is ours until
// a COMMIT returns the verifier that its WRITE returned (RFC 1813 §3.3.21).
type writeState struct {
	// extents are in order of offset and never overlap. unsent lists those in that state, oldest first.
	extents, unsent []*extent
	lastSerial      uint64
	lastWriteEnd    uint64
	// Extents with serials up to these are being waited for.
	sendUpTo, commitUpTo uint64

	inFlight       int
	commitInFlight bool
	// writtenCount and writtenBytes measure the extents in the written state.
	writtenCount int
	writtenBytes int64

	// failures counts the losses of data, of which failure is the latest and failuresTold have been reported.
	failure                error
	failuresTold, failures int
}

// outcome is what the server has said about an extent.
type outcome struct {
	verifier nfs.Verifier
	// lostOnce makes the next WRITE stable, so that a server that keeps losing data cannot keep us busy.
	lostOnce bool
}

func (w *writeState) countWritten(e *extent, sign int) {
	if e.state == written {
		w.writtenCount += sign
		w.writtenBytes += int64(sign * e.data.Len())
	}
}

func (w *writeState) move(e *extent, to extentState) {
	w.countWritten(e, -1)
	e.state = to
	w.countWritten(e, +1)
}

// failureSince returns the latest loss, if there have been more than told, for a program to be told of it.
func (w *writeState) failureSince(told int) error {
	if w.failures <= told {
		return nil
	}
	w.failuresTold = w.failures
	return w.failure
}

// behind reports whether data up to a serial has yet to come as far as goal.
func (w *writeState) behind(serial uint64, goal extentState) bool {
	return slices.ContainsFunc(w.extents, func(e *extent) bool { return e.serial <= serial && e.state < goal })
}

// demand starts bringing all data as far as goal. The caller holds c.mu.
func (c *content) demand(goal extentState) {
	c.sendUpTo = c.lastSerial
	if goal == committed {
		c.commitUpTo = c.lastSerial
	}
	c.pump()
}

func (c *content) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.demand(committed)
}

// flush waits until the data written so far has come as far as goal, or has failed.
func (c *content) flush(ctx context.Context, goal extentState) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.demand(goal)
	for serial := c.lastSerial; c.behind(serial, goal); {
		if err := c.wait(ctx); err != nil {
			return err
		}
	}
	return nil
}

// AwaitClosed returns when the server has answered the changes of killed programs, and has been told of
// every file that no program has open any more. After it and Sync, Close has nothing to wait for.
func (fs *filesystem) AwaitClosed(ctx context.Context) error {
	if err := fs.ops.Settle(ctx); err != nil {
		return err
	}
	for _, c := range fs.openContents() {
		if err := c.awaitClosed(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (c *content) awaitClosed(ctx context.Context) (err error) {
	locked(&c.mu, func() {
		for err == nil && len(c.held) == 0 && c.closing > 0 {
			err = c.wait(ctx)
		}
	})
	var ending bool
	locked(&c.fs.mu, func() { ending = c.references == 0 }) // Its hidden name may be left to remove.
	if err != nil || !ending {
		return err
	}
	return await(ctx, c.closed)
}

// pump starts the calls that are due. It follows every change of state, under c.mu.
func (c *content) pump() {
	if c.fs.memory.starved.Load() > 0 || len(c.extents) >= maxExtents {
		c.sendUpTo, c.commitUpTo = c.lastSerial, c.lastSerial
	}
	blockSize := uint64(c.fs.limits.MaxWrite)
	for i := 0; i < len(c.unsent) && c.inFlight < maxSending; {
		e := c.unsent[i]
		if e.serial > c.sendUpTo && e.end()%blockSize != 0 && len(c.unsent) <= maxGathering && !e.lostOnce {
			i++
			continue
		}
		c.unsent = slices.Delete(c.unsent, i, i+1)
		c.inFlight++
		c.move(e, sending)
		// One stable WRITE costs less than a WRITE and a COMMIT.
		stable := e.lostOnce || e.setbacks >= maxSetbacks || len(c.extents) == 1 && e.serial <= c.commitUpTo
		c.fs.workers.Go(func() { c.send(e, stable) })
	}
	if c.commitDue() {
		c.startCommit()
	}
}

func (c *content) commitDue() bool {
	if c.commitInFlight || c.writtenCount == 0 {
		return false
	}
	// Committing early frees memory while later writes are still going out.
	if c.writtenBytes >= min(c.fs.memory.size.Load()/8, commitBatch) || c.writtenCount >= maxExtents/2 {
		return true
	}
	if c.fs.memory.starved.Load() > 0 && c.inFlight == 0 {
		return true
	}
	return !c.behind(c.commitUpTo, written) && c.behind(c.commitUpTo, committed)
}

func (c *content) send(e *extent, stable bool) {
	stable, verifier, err := c.writeAll(e, stable)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight--
	if err != nil || stable {
		at := c.firstEndingAfter(e.offset)
		c.extents = slices.Delete(c.extents, at, at+1)
		c.fail(err)
		c.discard(e)
	} else {
		e.verifier = verifier
		c.move(e, written)
	}
	c.progress()
}

func (c *content) progress() {
	c.publishEnd()
	c.pump()
	c.wake()
}

// writeAll sends an extent, in several calls if the server takes less than all.
func (c *content) writeAll(e *extent, stable bool) (safe bool, verifier nfs.Verifier, err error) {
	fs := c.fs
	safe = true
	for done := 0; done < e.data.Len(); {
		sent := fs.now()
		result, err := e.file.remote.Write(fs.life, e.offset+uint64(done), e.data.Slice(done, e.data.Len()), stable)
		if err != nil {
			return false, 0, fs.record(c.node, result.Update, sent, mutated, err)
		}
		done += result.Count
		locked(&fs.mu, func() {
			fs.merge(c.node, result.Update, sent, mutated)
			if end := e.offset + uint64(done); c.node.attr.Size < end { // The reply's attributes were missing or overtaken.
				c.node.attr.Size = end
				fs.doubt(c.node)
			}
		})
		// If the verifier changes midway, the first one is kept, and the commit has all of it sent again.
		if !result.Stable && safe {
			safe, verifier = false, result.Verifier
		}
	}
	return safe, verifier, nil
}

func (c *content) startCommit() {
	var f *file
	for _, e := range c.extents {
		if e.state == written {
			c.move(e, committing)
			f = e.file
		}
	}
	c.commitInFlight = true
	f.use()
	c.fs.workers.Go(func() {
		defer f.done()
		sent := c.fs.now()
		verifier, update, err := f.remote.Commit(c.fs.life)
		c.finishCommit(verifier, c.fs.record(c.node, update, sent, observed, err))
	})
}

func (c *content) finishCommit(verifier nfs.Verifier, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.commitInFlight = false
	c.fail(err)
	c.extents = slices.DeleteFunc(c.extents, func(e *extent) bool {
		if e.state != committing {
			return false
		}
		if err != nil || e.verifier == verifier {
			c.discard(e)
			return true
		}
		c.fs.counters.RewrittenBytes.Add(int64(e.data.Len()))
		e.state, e.lostOnce = unsent, true
		c.unsent = append(c.unsent, e)
		return false
	})
	c.progress()
}

// fail records that data has been lost, if err is not nil. The caller holds c.mu.
func (c *content) fail(err error) {
	if err == nil {
		return
	}
	fs := c.fs
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if c.failures == 0 && fs.life.Err() == nil {
		fs.log.Errorf("data written to %q did not reach the server: %v", c.node.path(), err)
	}
	c.failure = err
	c.failures++
	fs.doubt(c.node)
	fs.outdateData(c.node)
}
