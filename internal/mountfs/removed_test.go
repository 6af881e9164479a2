package mountfs

import (
	"context"
	"errors"
	"syscall"
	"testing"
	"testing/synctest"

	"rdmafs/internal/vfs"
)

// Ganesha may answer for a removed file from its cache, with the old link count, and refuse only the first READ.
func TestAFileThatThisMountHasRemovedDoesNotOpen(t *testing.T) {
	name := vfs.Name{Dir: vfs.Root, Name: "f"}
	for how, remove := range map[string]func(context.Context, *filesystem) error{
		"unlink": func(ctx context.Context, fs *filesystem) error { return fs.Unlink(ctx, nil, name) },
		"rename": func(ctx context.Context, fs *filesystem) error {
			return fs.Rename(ctx, nil, vfs.Name{Dir: vfs.Root, Name: "new"}, name)
		},
	} {
		for _, whileOpen := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				server, fs := mountFake(t, 0, "")
				server.oldLinks = true
				f := openFake(t, fs)
				if !whileOpen {
					f.Release()
				}
				must(t, remove(t.Context(), fs))
				if whileOpen {
					again, err := fs.Open(t.Context(), nil, f.node.ID, syscall.O_RDONLY, false)
					must(t, err)
					again.Release()
					f.Release()
				}
				must(t, fs.AwaitClosed(t.Context()))
				if _, err := fs.Open(t.Context(), nil, f.node.ID, syscall.O_RDONLY, false); !errors.Is(err, syscall.ESTALE) {
					t.Errorf("an open after %s (while open: %v) gave %v, want ESTALE", how, whileOpen, err)
				}
			})
		}
	}
}

func TestAnOpenFileKeepsItsSillyNameIfAFailedRenameHasReplacedIt(t *testing.T) {
	for _, removedSince := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server, fs := mountFake(t, 1, "")
			f := openFake(t, fs)
			defer f.Release()
			server.with(func() { server.renamesUnseen, server.removed = true, removedSince })
			err := fs.Rename(t.Context(), nil, vfs.Name{Dir: vfs.Root, Name: "new"}, vfs.Name{Dir: vfs.Root, Name: "f"})
			if removals := server.takeCalls()["REMOVE"]; !errors.Is(err, syscall.ENOENT) || removals > 0 {
				t.Errorf("the rename gave %v, and was followed by %d removals", err, removals)
			}
		})
	}
}

func TestAnOpenFileGetsASillyNameAfterAnotherOpenOfItHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 0, "")
		f := openFake(t, fs)
		defer f.Release()
		_ = f.node.CheckStale(syscall.ESTALE)
		must(t, fs.Unlink(t.Context(), nil, vfs.Name{Dir: vfs.Root, Name: "f"}))
		if removals := server.takeCalls()["REMOVE"]; removals > 0 {
			t.Error("the open file was removed on the server")
		}
	})
}
