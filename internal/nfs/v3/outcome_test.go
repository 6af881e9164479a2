package nfs3

import (
	"testing"
	"testing/synctest"

	v3 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv3"

	"rdmafs/internal/nfs"
)

var notFound = step{"LOOKUP", nil, failure(nfs.ErrNoEnt, 1)}

func foundAs(attr v3.Fattr3) step {
	return step{"LOOKUP", nil, &v3.Lookup3res_NFS3_OK{Resok: v3.Lookup3resok{
		Object: fh("file"), ObjAttributes: &v3.PostOpAttr_TRUE{Attributes: attr}, DirAttributes: noPostOp,
	}}}
}

func TestAMkdirWhoseReplyWasLost(t *testing.T) {
	exists, later := failure(nfs.ErrExist, 2), failure(nfs.ErrDelay, 2)
	dir := foundAs(v3.Fattr3{Type: v3.NF3DIR})
	oddDir := foundAs(v3.Fattr3{Type: v3.NF3DIR, Rdev: v3.Specdata3{Specdata1: 7}})
	for name, c := range map[string]struct {
		steps []step
		want  error
	}{
		"was not lost after all":         {[]step{{"MKDIR", nil, later}, {"MKDIR", nil, exists}}, nfs.ErrExist},
		"ran":                            {[]step{{"MKDIR", nil, resent{exists}}, dir, dir}, nil},
		"met a file":                     {[]step{{"MKDIR", nil, resent{exists}}, found}, nfs.ErrExist},
		"ran and was diverted":           {[]step{{"MKDIR", nil, diverted{}}, dir, dir}, nil},
		"was diverted before it ran":     {[]step{{"MKDIR", nil, diverted{}}, notFound, {"MKDIR", nil, made}}, nil},
		"ran only after it was diverted": {[]step{{"MKDIR", nil, diverted{}}, notFound, {"MKDIR", nil, exists}, dir, dir}, nil},
		"ran and is told to wait":        {[]step{{"MKDIR", nil, resent{later}}, dir, dir}, nil},
		"ran while it was told to wait":  {[]step{{"MKDIR", nil, resent{later}}, notFound, {"MKDIR", nil, exists}, dir, dir}, nil},
		"ran and left a device number":   {[]step{{"MKDIR", nil, resent{exists}}, oddDir, oddDir}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				_, _, err := clientOf(play(t, c.steps...)).Make(t.Context(), nil, someName, nfs.NewObject{Type: nfs.Directory})
				equal(t, err, c.want)
			})
		})
	}
}

// Whoever makes a file may write it whatever its mode, so it matters whether the file counts as new.
func TestACreateWhoseReplyWasLost(t *testing.T) {
	exists := failure(nfs.ErrExist, 2)
	ours := foundAs(v3.Fattr3{Type: v3.NF3REG, Mode: 0o444})
	written := foundAs(v3.Fattr3{Type: v3.NF3REG, Mode: 0o444, Size: 1})
	unlike := foundAs(v3.Fattr3{Type: v3.NF3REG, Mode: 0o644})
	for name, c := range map[string]struct {
		steps            []step
		exclusive, isNew bool
		err              error
	}{
		"was not lost":               {steps: []step{{"CREATE", nil, exists}, ours}},
		"ran":                        {steps: []step{{"CREATE", nil, resent{exists}}, ours, ours}, isNew: true},
		"ran and was diverted":       {steps: []step{{"CREATE", nil, diverted{}}, ours, ours}, isNew: true},
		"met a file with data":       {steps: []step{{"CREATE", nil, resent{exists}}, written, written}},
		"met a file of another mode": {steps: []step{{"CREATE", nil, resent{exists}}, unlike, unlike}},
		"is never guessed at for a lock file": {
			steps: []step{{"CREATE", nil, failure(nfs.ErrNotSupported, 2)}, {"CREATE", nil, resent{exists}}}, exclusive: true, err: nfs.ErrExist,
		},
	} {
		t.Run(name, func(t *testing.T) {
			created, err := clientOf(play(t, c.steps...)).Create(t.Context(), nil, someName, nfs.NewFile{Mode: 0o444, Exclusive: c.exclusive})
			equal(t, err, c.err)
			equal(t, created.New, c.isNew)
		})
	}
}

func TestAResentMknodDoesNotTakeAnotherDeviceForItsOwn(t *testing.T) {
	c := clientOf(play(t, step{"MKNOD", nil, resent{failure(nfs.ErrExist, 2)}}, foundAs(v3.Fattr3{Type: v3.NF3CHR})))
	_, _, err := c.Make(t.Context(), nil, someName, nfs.NewObject{Type: nfs.CharDevice, Device: nfs.Device{Major: 1}})
	equal[error](t, err, nfs.ErrExist)
}

func TestADivertedRemoveSparesTheNamesNextFile(t *testing.T) {
	name := someName
	name.Was = "earlier file"
	_, err := clientOf(play(t, step{"REMOVE", nil, diverted{}}, found)).Remove(t.Context(), nil, name, false)
	must(t, err)
}

func TestARenameWhoseReplyWasLostCountsOnlyIfItsFileHasTheNewName(t *testing.T) {
	for was, want := range map[nfs.Handle]error{"file": nil, "another": nfs.ErrNoEnt, "": nfs.ErrNoEnt} {
		c := clientOf(play(t, step{"RENAME", nil, resent{failure(nfs.ErrNoEnt, 4)}}, notFound, foundAs(v3.Fattr3{Type: v3.NF3REG})))
		_, _, err := c.Rename(t.Context(), nil, nfs.Name{Dir: "dir", Name: "old", Was: was}, someName)
		equal(t, err, want)
	}
}

// A new file's changes may be deferred, and nobody's right to it is checked. Neither is for a file that another client has made.
func TestAResentCreateClaimsNoFileThatItsOwnerCanOpenAnyway(t *testing.T) {
	alike := foundAs(v3.Fattr3{Type: v3.NF3REG, Mode: 0o644})
	c := clientOf(play(t, step{"CREATE", nil, resent{failure(nfs.ErrExist, 2)}}, alike))
	created, err := c.Create(t.Context(), nil, someName, nfs.NewFile{Mode: 0o644})
	equal(t, err, nil)
	equal(t, created.New, false)
}
