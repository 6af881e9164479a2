package tree

import (
	"context"
	"strings"
	"sync"
	"syscall"
	"testing"

	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/test/rig"
)

func TestWhatAMoveLeaves(t *testing.T) {
	const all = "from from/d from/d/f from/g from/h"
	for name, c := range map[string]struct {
		// meanwhile runs in the source when all has been copied.
		script, meanwhile string
		onTo              intercept.Interceptor
		noClobber         bool
		says, left        string
	}{
		"nothing":                     {},
		"a file that is rewritten":    {meanwhile: "echo 22 >d/f", says: "is kept", left: "from from/d from/d/f"},
		"one under its old time":      {meanwhile: "sleep 0.03; touch -r d/f ../../t; echo 2 >d/f; touch -r ../../t d/f", says: "is kept", left: "from from/d from/d/f"},
		"a file with two names":       {meanwhile: "echo 22 >g", says: "is kept", left: "from from/g from/h"},
		"a new name of a file":        {meanwhile: "ln g d/new", says: "is kept", left: "from from/d from/d/new"},
		"a new directory":             {meanwhile: "mkdir d/new", says: "is kept", left: "from from/d from/d/new"},
		"all, if a write fails":       {onTo: failing(intercept.WriteAndSet, "", syscall.ENOSPC), says: "no space", left: all},
		"all, if a sync fails":        {onTo: failing(intercept.CloseFile, "", syscall.EIO), says: "input/output", left: all},
		"all, if a link fails":        {onTo: failing(intercept.Link, "", syscall.EMLINK), says: "too many links", left: all},
		"all, before a full namesake": {script: "mkdir -p to/from/x", says: "not empty", left: all},
		"all, under -n":               {script: "mkdir to/from", noClobber: true, left: all},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, "mkdir -p here/from/d to; (cd here/from; echo 1 | tee d/f >g; ln g h); "+c.script)
			meddle := sync.OnceFunc(func() { s.shell("cd here/from; " + c.meanwhile) })
			s.onTo = func(ctx context.Context, call *intercept.Call) error {
				if c.onTo != nil {
					return c.onTo(ctx, call)
				}
				if call.Op == intercept.SetAttr && strings.HasSuffix(string(call.Object), "to/from") {
					meddle()
				}
				return call.Send(ctx)
			}
			s.wantComplaint(s.move(&Copier{NoClobber: c.noClobber}, "here/from", "to"), c.says)
			s.wantNames("here", c.left)
			if c.left != all {
				rig.Want(t, "the copies", s.shell("cat to/from/{d/f,g,h}"), "1\n1\n1\n")
			}
		})
	}
}

func TestAMoveOntoItselfByAnotherPathIsRefused(t *testing.T) {
	for _, c := range []struct{ from, to, says string }{
		{"d/f", "d/f", "same file"}, {"d/f", "d", "same file"}, {"d", ".", "same file"}, {"d/link", "d/f", "same file"},
		{"d", "d/e", "into itself"}, {"d/.", "x", "name the directory itself"},
	} {
		s := newStage(t, "mkdir -p d/e; echo 1 >d/f; ln -s f d/link")
		s.wantComplaint(s.move(&Copier{}, c.from, c.to), c.says)
		s.wantNames(".", "d d/e d/f d/link")
	}
}

func TestNoClobberLeavesANameThatIsTakenMeanwhile(t *testing.T) {
	s := newStage(t, "echo ours >from")
	s.onTo = s.before(intercept.WriteAndSet, "echo theirs >to")
	s.move(&Copier{NoClobber: true}, "from", "to")
	s.wantNames(".", "from to")
	rig.WantFile(t, s.dir+"/to", "theirs\n")
}
