package tree

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/intercept"
	"rdmafs/internal/test/rig"
)

// deadPID is above the highest that Linux gives out.
const deadPID = 1<<22 + 1

func TestWhatSyncDeletes(t *testing.T) {
	live, dead := partName{machine: machine(), pid: os.Getpid()}, partName{machine: machine(), pid: deadPID}
	remote, resumable := partName{machine: 1, pid: 1}, partName{machine: 1, version: recordVersion}
	for name, c := range map[string]struct {
		script, exclude string
		followLinks     bool
		onFrom, onTo    intercept.Interceptor
		says, left      string
	}{
		"what the source lacks":        {left: "d d/f"},
		"from read-only directories":   {script: "touch to/d/x; chmod 555 to to/old {from,to}/d", left: "d d/f"},
		"not what is excluded":         {script: "touch to/a.log to/old/b.log", exclude: "*.log", left: "a.log d d/f old old/b.log"},
		"no silly name":                {script: "touch to/.nfs01 to/old/.nfs02", left: ".nfs01 d d/f old old/.nfs02"},
		"only the parts of the dead":   {script: fmt.Sprintf("touch to/{,old/}{%s,%s} to/{%s,%s}", live, dead, remote, resumable), left: fmt.Sprintf("%s %s d d/f old old/%s", remote, live, live)},
		"no barred mount point":        {script: "mkdir -m 1555 to/mnt", left: "d d/f mnt"},
		"not what a link leads to":     {script: "rm -r to/d; ln -s ../from/d to/link; ln -s old to/d", left: "d d/f"},
		"a directory for a file":       {script: "echo >from/old", left: "d d/f old"},
		"but not if it holds a spared": {script: "echo >from/old; touch to/old/.nfs01", says: "something that is spared", left: "d d/f old old/.nfs01"},

		"nothing if a directory is unreadable": {onFrom: failing(intercept.ReadDir, "from/d", syscall.EACCES), says: "nothing was deleted", left: "d old old/f"},
		"nothing if a file is unreadable":      {script: "echo >from/old", onFrom: failing(intercept.OpenSmall, "from/d/f", syscall.EIO), says: "nothing was deleted", left: "d old old/f"},
		"nothing beside a dead mount":          {script: "mkdir from/mnt", onFrom: failing(intercept.Lookup, "mnt", syscall.ENOTCONN), says: "not connected", left: "d d/f old old/f"},
		"beside one that is excluded":          {script: "mkdir {from,to}/mnt", exclude: "mnt/", onFrom: failing(intercept.Lookup, "mnt", syscall.ENOTCONN), left: "d d/f mnt"},
		"nothing beside a barred mount point":  {script: "mkdir -m 1555 from/old", says: "mount has ended", left: "d d/f old old/f"},
		"nothing for a barred source":          {script: "rm -r from; mkdir -m 1555 from", says: "mount has ended", left: "d old old/f"},
		"nothing beneath a bar":                {script: "chmod 1555 to", says: "mount has ended", left: "d old old/f"},
		"nothing if a copy has failed":         {onTo: failing(intercept.WriteAndSet, "", syscall.ENOSPC), says: "nothing was deleted", left: "d old old/f"},
		"nothing if the source is within":      {script: "mv from to/old; ln -s to/old/from from", says: "lies within the destination", left: "d old old/f old/from old/from/d old/from/d/f"},
		"nothing that a followed link needs":   {script: "ln -s ../to/old/f from/g", followLinks: true, says: "lies within the destination", left: "d d/f g old old/f"},
		"nothing if a link leads nowhere":      {script: "ln -s nowhere from/old", followLinks: true, says: "following the link", left: "d d/f old old/f"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, "mkdir -p from/d to/d to/old; echo 1 | tee from/d/f >to/old/f; "+c.script)
			for hook, wanted := range map[*intercept.Interceptor]intercept.Interceptor{&s.onFrom: c.onFrom, &s.onTo: c.onTo} {
				if wanted != nil {
					*hook = wanted
				}
			}
			copier := &Copier{FollowLinks: c.followLinks}
			rig.Must(t, copier.Exclude.Set(c.exclude))
			s.wantComplaint(s.sync(copier, "from/", "to", SyncOptions{Delete: true}), c.says)
			s.wantNames("to", c.left)
			rig.Want(t, "the directories that are left unlocked", s.shell("if test -d from/d -a -d to/d; then stat -c %a from/d to/d | uniq -u; fi"), "")
		})
	}
}

func TestSyncKeepsWhatHasComeBackSinceItsListing(t *testing.T) {
	s := newStage(t, "mkdir from to; echo 1 | tee from/f to/back >to/gone")
	s.onTo = s.before(intercept.Create, "echo 2 >from/back")
	s.wantComplaint(s.sync(&Copier{}, "from/", "to", SyncOptions{Delete: true}), "")
	s.wantNames("to", "back f")
}

func TestSyncFindsItsSourceByAnotherPath(t *testing.T) {
	s := newStage(t, "mkdir -p to/deep/from; echo 1 | tee to/old >to/deep/from/f")
	top, err := s.from.Find(t.Context(), s.dir+"/to/deep/from", false)
	rig.Must(t, err)
	export := &Site{Root: s.from.Root}
	export.Handle = top.Handle // Nothing above it can be seen.
	c := &Copier{}
	s.wantComplaint(s.run(c, func() error {
		return c.Sync(t.Context(), Location{export, ".", "."}, s.at(s.to, "to"), SyncOptions{Delete: true})
	}), "lies within the destination")
	s.wantNames("to", "deep deep/from deep/from/f f old")
}

func TestSyncDeletesNothingOnAnotherFilesystem(t *testing.T) {
	s := newStage(t, "mkdir -p from/both.mnt/d to/both.mnt/d to/old/only.mnt; touch from/both.mnt/new to/both.mnt/{x,d/y} to/old/{z,only.mnt/z}")
	s.onTo = func(ctx context.Context, c *intercept.Call) error {
		err := c.Send(ctx)
		if c.Op == intercept.Lookup && strings.Contains(string(c.Entry.Handle), ".mnt") {
			c.Entry.Attr.FSID.Major++
		}
		return err
	}
	s.wantComplaint(s.sync(&Copier{}, "from/", "to", SyncOptions{Delete: true}), "")
	s.wantNames("to", "both.mnt both.mnt/d both.mnt/d/y both.mnt/new both.mnt/x old old/only.mnt old/only.mnt/z")
}

func TestSyncCorners(t *testing.T) {
	for name, c := range map[string]struct{ script, from, to, exclude, says, show, want string }{
		"a rewrite within a second":       {script: "echo 2 >to/f; touch -d @9.1 from/f; touch -d @9.2 to/f", show: "cat to/f", want: "1"},
		"a copy with coarser times":       {script: "echo 2 >to/f; touch -d @9.1 from/f; touch -d @9 to/f", show: "cat to/f", want: "2"},
		"a link with a build's time":      {script: "ln -s v2 from/l; ln -s v1 to/l; touch -h -d @1 {from,to}/l", show: "readlink to/l", want: "v2"},
		"a read-only file":                {script: "echo 22 >to/f; chmod 444 to/f", show: "cat to/f", want: "1"},
		"a snapshot's mode":               {script: "chmod 644 from/f; cp -p from/f to; ln to/f snap; chmod 600 from/f", show: "stat -c %a to/f snap", want: "600 644"},
		"a link to the source":            {script: "ln -s ../from/f to/f", show: "stat -c %F to/f from/f", want: "regular file regular file"},
		"a link onto its own file":        {script: "echo 2 >to/g; ln -s ../to/g from/g", says: "same file", show: "cat to/g", want: "2"},
		"a full directory in the way":     {script: "mkdir -p to/f/d", says: "only --delete", show: "ls to/f", want: "d"},
		"a bar is not copied":             {script: "mkdir -m 1555 from/mnt", show: "stat -c %a to/mnt", want: "755"},
		"a part is not copied":            {script: "touch from/" + plainPart, show: "ls -A to", want: "f"},
		"a file into a new directory":     {from: "from/f", to: "new/", show: "ls new", want: "f"},
		"a file to a new name":            {from: "from/f", to: "new", show: "cat new", want: "1"},
		"a directory onto a file":         {to: "from/f", says: "not a directory", show: "cat from/f", want: "1"},
		"into itself":                     {to: "from/backup", says: "into itself", show: "ls from", want: "f"},
		"into itself, which is excluded":  {to: "from/backup", exclude: "/backup", show: "ls from/backup", want: "f"},
		"into itself, with other pattern": {script: "mkdir from/backup", to: "from/backup", exclude: "x", says: "into itself", show: "ls from/backup", want: "f"},
		"onto itself":                     {to: "from/../from", says: "same file", show: "ls from", want: "f"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStage(t, "mkdir from to; echo 1 >from/f; "+c.script)
			s.to = s.from
			copier := &Copier{}
			rig.Must(t, copier.Exclude.Set(c.exclude))
			s.wantComplaint(s.sync(copier, cmp.Or(c.from, "from/"), cmp.Or(c.to, "to"), SyncOptions{}), c.says)
			rig.Want(t, c.show, s.shell(c.show+" | xargs"), c.want+"\n")
		})
	}
}

func TestAFollowedLinkThatLeadsBackIsRefused(t *testing.T) {
	for target, says := range map[string]string{".": "within itself", "..": "into itself", "../to": "into itself", "loop": "too many levels"} {
		s := newStage(t, "mkdir from; echo 1 >from/f; ln -s "+target+" from/loop")
		s.to = s.from
		s.wantComplaint(s.sync(&Copier{FollowLinks: true}, "from/", "to", SyncOptions{}), says)
		rig.Want(t, "the files that are copied", s.shell("find to -type f"), "to/f\n")
	}
}

func TestTimesThatAreTheSame(t *testing.T) {
	for nanoseconds, want := range map[uint32]bool{123456789: true, 123456700: true, 123456000: true, 123000000: true, 0: true, 123456788: false, 124000000: false} {
		rig.Want(t, fmt.Sprint(nanoseconds), isSameTime(nfs.Time{Nanoseconds: 123456789}, nfs.Time{Nanoseconds: nanoseconds}), want)
	}
}

func TestAnInterruptEndsTheDeletion(t *testing.T) {
	s := newStage(t, "mkdir from to; touch to/old")
	ctx, interrupt := context.WithCancel(t.Context())
	s.onFrom = func(ctx context.Context, c *intercept.Call) error {
		if c.Name.Name == "old" {
			interrupt()
		}
		return c.Send(ctx)
	}
	c := &Copier{}
	s.run(c, func() error { return c.Sync(ctx, s.at(s.from, "from/"), s.at(s.to, "to"), SyncOptions{Delete: true}) })
	s.wantNames("to", "old")
}

func TestARefusedOwnerIsNotTriedAgainButTheGroupIs(t *testing.T) {
	m, source := &mirror{}, &nfs.Attr{Type: nfs.Regular, UID: 1, GID: 2}
	copied := func(uid, gid uint32) summary { return summary{kind: nfs.Regular, uid: uid, gid: gid} }
	rig.Want(t, "at first", m.isCurrent(source, copied(0, 2)), false)
	m.noteOwnership(source, ownership{group: true})
	rig.Want(t, "after a refusal", m.isCurrent(source, copied(0, 2)), true)
	rig.Want(t, "with another group", m.isCurrent(source, copied(0, 0)), false)
}
