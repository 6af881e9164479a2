package tree

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/test/rig"
)

const (
	largeSize = resumableSize + 12345
	// stopAt is where a copy is interrupted. What it has in flight is too little to reach the end.
	stopAt = 40 << 20
)

var largeData = sync.OnceValue(func() []byte { return rig.Noise(1, largeSize) })

func newLargeStage(t *testing.T) *stage {
	s := newStage(t, "mkdir to")
	rig.WriteFile(t, s.dir+"/from", largeData())
	return s
}

// copyLarge returns the complaints, and how many bytes were moved.
func (s *stage) copyLarge(ctx context.Context) (said string, moved int64) {
	c := &Copier{}
	said = s.run(c, func() error { return c.Copy(ctx, []Location{s.at(s.from, "from")}, s.at(s.to, "to/f"), false) })
	return said, c.Bytes.Load()
}

// interruptLarge has the write at stopAt fail after a later one has been made, so that the part's size says too much.
func (s *stage) interruptLarge(cause error) {
	laterWrite := make(chan struct{})
	note := sync.OnceFunc(func() { close(laterWrite) })
	s.onTo = func(ctx context.Context, c *intercept.Call) error {
		if c.Op == intercept.Write && c.Offset == stopAt {
			<-laterWrite
			return cause
		}
		err := c.Send(ctx)
		if c.Op == intercept.Write && c.Offset > stopAt {
			note()
		}
		return err
	}
	said, _ := s.copyLarge(s.Context())
	s.wantComplaint(said, cause.Error())
	s.onTo = send
}

func (s *stage) onlyPart() (path string, name partName) {
	paths, _ := filepath.Glob(s.dir + "/to/" + partPrefix + "*")
	if len(paths) != 1 {
		s.Fatalf("the parts are %q", paths)
	}
	name, _ = parsePartName(filepath.Base(paths[0]))
	return paths[0], name
}

// agedParts has every part with a record seem to have lain still for so many seconds.
func agedParts(seconds int64) intercept.Interceptor {
	return changingParts(func(a *nfs.Attr) { a.Ctime.Seconds -= seconds })
}

func changingParts(change func(*nfs.Attr)) intercept.Interceptor {
	return func(ctx context.Context, c *intercept.Call) error {
		err := c.Send(ctx)
		if c.Op == intercept.Lookup && strings.Contains(c.Name.Name, ".v") {
			change(&c.Entry.Attr)
		}
		return err
	}
}

func TestWhichPartsAreResumed(t *testing.T) {
	elsewhere := func(p *partName) { p.machine, p.pid = 1, 1 }
	for name, c := range map[string]struct {
		rename func(*partName)
		// script has the part in $p.
		script            string
		onTo              intercept.Interceptor
		resumed, isSpared bool
	}{
		"one that was given up":       {resumed: true},
		"a killed copy's":             {rename: func(p *partName) { p.pid = deadPID }, resumed: true},
		"a still one of another host": {rename: elsewhere, onTo: agedParts(600), resumed: true},
		"not one in use there":        {rename: elsewhere, onTo: agedParts(-600), isSpared: true},
		"not one in use here":         {rename: func(p *partName) { p.pid = os.Getpid() }, onTo: agedParts(600), isSpared: true},
		"not another user's":          {onTo: changingParts(func(a *nfs.Attr) { a.UID++ }), isSpared: true},
		"not a later version's":       {rename: func(p *partName) { p.version++ }, isSpared: true},
		"not of a changed source":     {script: "touch -r from t; printf x | dd of=from bs=1M seek=9 conv=notrunc status=none; touch -r t from"},
		"not one that was cut":        {script: "truncate -s 30M $p"},
		"not one with another name":   {script: "ln $p elsewhere"},
		"not another file of ours":    {script: "head -c 50M /dev/zero >$p"},
		"not a link":                  {script: "mv $p victim; ln -s ../victim $p"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newLargeStage(t)
			s.interruptLarge(syscall.ETIMEDOUT)
			path, part := s.onlyPart()
			rig.Want(t, "what is recorded", part.committed, stopAt)
			if c.rename != nil {
				c.rename(&part)
				rig.Must(t, os.Rename(path, s.dir+"/to/"+part.String()))
			}
			s.shell("p=" + path + "; " + c.script)
			if c.onTo != nil {
				s.onTo = c.onTo
			}
			said, moved := s.copyLarge(t.Context())
			s.wantComplaint(said, "")
			rig.Want(t, "the bytes that are moved", moved, map[bool]int64{true: largeSize - stopAt, false: largeSize}[c.resumed])
			s.shell("cmp from to/f")
			s.wantNames("to", map[bool]string{true: part.String() + " f", false: "f"}[c.isSpared])
		})
	}
}

func TestWhatLiesBeyondTheRecordDoesNotShowThroughAHole(t *testing.T) {
	s := newLargeStage(t)
	s.shell("cp from dense; truncate -s 50M from; truncate -s 80M from; chmod 444 from")
	s.interruptLarge(syscall.EIO)
	path, _ := s.onlyPart()
	s.shell(fmt.Sprintf("p=%s; chmod u+w $p; tail -c 20M dense >>$p; chmod u-w $p", path))
	said, moved := s.copyLarge(t.Context())
	s.wantComplaint(said, "")
	rig.Want(t, "whether it was resumed", moved <= 80<<20-stopAt, true)
	rig.Want(t, "the mode", s.shell("cmp from to/f; stat -c %a to/f"), "444\n")
}

func TestAPartIsNotLeftOnAFullDisk(t *testing.T) {
	s := newLargeStage(t)
	s.interruptLarge(syscall.ENOSPC)
	s.wantNames("to", "")
}

// stalling has the read of a large file's second piece take as long as another host waits, and then calls woken.
func stalling(woken func()) intercept.Interceptor {
	return func(ctx context.Context, c *intercept.Call) error {
		if c.Op == intercept.Read && c.Offset == nfs.MaxTransfer {
			time.Sleep(takeOverAfter)
			woken()
		}
		return c.Send(ctx)
	}
}

func TestAStalledCopyWritesNothingThatItReadsAfterATakeover(t *testing.T) {
	s := newLargeStage(t)
	synctest.Test(t, func(t *testing.T) {
		s.onFrom = stalling(func() {
			path, _ := s.onlyPart()
			rig.Must(t, os.Rename(path, s.dir+"/to/taken"))
		})
		said, moved := s.copyLarge(t.Context())
		s.wantComplaint(said, "taken over")
		rig.Want(t, "the bytes that are moved", moved, 0)
	})
	rig.Want(t, "what there is", s.shell("stat -c '%n %s' to/*"), fmt.Sprintln("to/taken", nfs.MaxTransfer))
}

func TestOfTwoCopiesThatResumeOneGetsThePart(t *testing.T) {
	s := newLargeStage(t)
	s.interruptLarge(syscall.EIO)
	path, _ := s.onlyPart()
	s.onTo = s.before(intercept.Rename, "mv "+path+" to/taken")
	said, moved := s.copyLarge(t.Context())
	s.wantComplaint(said, "")
	rig.Want(t, "the bytes that are moved", moved, largeSize)
	s.shell("cmp from to/f")
	s.wantNames("to", "f taken")
}

func TestNothingIsRecordedAfterALocalSyncHasFailed(t *testing.T) {
	s := newLargeStage(t)
	var commits atomic.Int32
	s.onTo = func(ctx context.Context, c *intercept.Call) error {
		if c.Op == intercept.Commit && commits.Add(1) == 1 {
			return syscall.EIO
		}
		return c.Send(ctx)
	}
	s.onFrom = stalling(func() {})
	synctest.Test(t, func(t *testing.T) {
		said, _ := s.copyLarge(t.Context())
		s.wantComplaint(said, "input/output")
	})
	s.wantNames("to", "")
}
