package filedata

import "math"

// noOffset is that of a loss which is not of data.
const noOffset uint64 = math.MaxUint64

// losses records the data that the server refused, for programs to be told.
type losses struct {
	// tell is told of each loss, under the queue's mutex.
	tell func(err error, first bool)

	latest      error
	count, told int
	// lowestLost is where the data with the lowest offset lay, and lowestLoss why it was lost.
	lowestLost uint64
	lowestLoss error
}

// Told is how many of a queue's losses one open file has reported, to a write and to a sync. The queue's mutex guards it.
type Told struct{ writer, syncer int }

// Occasion is a call that reports a loss.
type Occasion uint8

const (
	// ToWrite reports a loss once, and leaves it for a sync to report as well.
	ToWrite Occasion = iota
	// ToClose goes on reporting it, because a child's close of an inherited descriptor must not swallow it.
	ToClose
	// ToSync reports it for the last time.
	ToSync
)

// Opened returns the record of a file that is being opened. Its writes report no earlier loss,
// and its syncs only one that no program has been told of.
func (q *Queue) Opened() Told {
	q.mu.Lock()
	defer q.mu.Unlock()
	return Told{writer: q.losses.count, syncer: q.losses.told}
}

// Report returns the latest loss, if the file has yet to report it on this occasion.
func (q *Queue) Report(told *Told, occasion Occasion) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	known := told.syncer
	switch occasion {
	case ToWrite:
		known, told.writer = told.writer, q.losses.count
	case ToSync:
		*told = Told{q.losses.count, q.losses.count}
	}
	if q.losses.count <= known {
		return nil
	}
	q.losses.told = q.losses.count
	return q.losses.latest
}

func (l *losses) note(offset uint64, err error) {
	l.latest = err
	l.count++
	if offset < l.lowestLost || l.lowestLoss == nil {
		l.lowestLost, l.lowestLoss = offset, err
	}
	l.tell(err, l.count == 1)
}

// LowestLoss returns the offset below which no data has been lost, and the error of what has. That is nil if nothing has.
func (q *Queue) LowestLoss() (offset uint64, _ error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.losses.lowestLost, q.losses.lowestLoss
}

// FirstUnsafe returns the offset below which no data is owed or has been lost.
func (q *Queue) FirstUnsafe() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.extents.all) == 0 {
		return q.losses.lowestLost
	}
	return min(q.losses.lowestLost, q.extents.all[0].offset)
}
