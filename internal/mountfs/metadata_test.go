package mountfs

import (
	"errors"
	"fmt"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"rdmafs/internal/mountfs/namespace"
	"rdmafs/internal/nfs"
	"rdmafs/internal/vfs"
)

func TestAttributesAreTrustedLongerWhileUnchanged(t *testing.T) {
	for list, want := range map[string]int{"": 5, "actimeo=10": 11, "noac": 120} {
		synctest.Test(t, func(t *testing.T) {
			server, fs := mountFake(t, 1, list)
			entry, err := fs.Lookup(t.Context(), nil, vfs.Name{Dir: vfs.Root, Name: "f"}, nil)
			must(t, err)
			for range 120 {
				time.Sleep(999 * time.Millisecond)
				_, err := fs.GetAttr(t.Context(), nil, entry.Node)
				must(t, err)
			}
			if got := server.takeCalls()["GETATTR"]; got < want-1 || got > want {
				t.Errorf("%q: %d calls in two minutes, want %d", list, got, want)
			}
		})
	}
}

func TestAbsentNames(t *testing.T) {
	for list, want := range map[string]int{"": 3, "lookupcache=all": 1, "nocto": 1, "nocto,lookupcache=positive": 3, "lookupcache=none": 3, "lookupcache=all,noac": 3} {
		synctest.Test(t, func(t *testing.T) {
			server, fs := mountFake(t, 1, list)
			lookUp := func() {
				if _, err := fs.Lookup(t.Context(), nil, vfs.Name{Dir: vfs.Root, Name: "absent"}, nil); !errors.Is(err, syscall.ENOENT) {
					t.Fatal(err)
				}
			}
			for range 3 {
				lookUp()
			}
			wantCalls(t, server, map[string]int{"LOOKUP": want})
			server.with(func() { server.dirChange++ })
			_, err := fs.OpenDir(t.Context(), nil, vfs.Root)
			must(t, err)
			lookUp()
			wantCalls(t, server, map[string]int{"ACCESS": 1, "LOOKUP": 1})
		})
	}
}

func TestOneUsersNamesAreNotShownToAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, fs := mountFake(t, 1, "allow_other,lookupcache=all")
		entry, err := fs.Lookup(t.Context(), &nfs.Identity{}, vfs.Name{Dir: vfs.Root, Name: "f"}, nil)
		if err != nil || entry.NameFresh != 0 {
			t.Fatalf("the kernel may keep the name for %v: %v", entry.NameFresh, err)
		}
		_, _ = fs.Lookup(t.Context(), &nfs.Identity{}, vfs.Name{Dir: vfs.Root, Name: "absent"}, nil)
		if _, err := fs.Lookup(t.Context(), &nfs.Identity{UID: 7}, vfs.Name{Dir: vfs.Root, Name: "absent"}, nil); !errors.Is(err, syscall.EACCES) {
			t.Fatal(err)
		}
	})
}

func list(t *testing.T, fs *filesystem) (names []string, err error) {
	dir, err := fs.OpenDir(t.Context(), nil, vfs.Root)
	must(t, err)
	for offset, more := uint64(0), true; more && err == nil; {
		more = false
		err = dir.Read(t.Context(), offset, true, func(e *vfs.DirEntry) bool {
			names, offset, more = append(names, e.Name), e.Next, true
			return true
		})
	}
	return names, err
}

func onePage(cookie nfs.Cookie, last bool) nfs.Page {
	entry := nfs.Entry{Handle: nfs.Handle(fmt.Sprint("h", cookie)), Attr: nfs.Attr{Type: nfs.Regular, FileID: uint64(cookie)}}
	return nfs.Page{Entries: []nfs.DirEntry{{Name: fmt.Sprint(cookie), Cookie: cookie, Entry: entry}}, Last: last}
}

func TestListings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 1, "")
		refusals := 1
		server.pages = func(at nfs.Position) (nfs.Page, error) {
			if at.Cookie == 2 && refusals > 0 {
				refusals--
				return nfs.Page{}, nfs.ErrBadCookie
			}
			return onePage(at.Cookie+1, at.Cookie == 2), nil
		}
		for _, want := range []map[string]int{{"ACCESS": 1, "READDIR": 6}, {"ACCESS": 1}} {
			names, err := list(t, fs)
			if diff := cmp.Diff([]string{".", "..", "1", "2", "3"}, names); err != nil || diff != "" {
				t.Fatal(err, diff)
			}
			wantCalls(t, server, want)
		}
		for id := range vfs.NodeID(3) {
			fs.Forget(vfs.Root+1+id, 2)
		}
		root, err := fs.mount.Get(vfs.Root)
		must(t, err)
		if left := fs.Counters().Inodes.Load(); left != 1 || root.Dir.Size() != 0 {
			t.Errorf("%d nodes are left after the kernel forgot them", left)
		}
	})
}

func TestAListingThatLoopsEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 1, "")
		server.pages = func(at nfs.Position) (nfs.Page, error) { return onePage(at.Cookie%7+1, false), nil }
		if _, err := list(t, fs); !errors.Is(err, syscall.ELOOP) {
			t.Fatal(err)
		}
	})
}

func TestAListingGoesOnAfterAFailedCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 1, "")
		failed := map[nfs.Cookie]bool{}
		server.pages = func(at nfs.Position) (nfs.Page, error) {
			if !failed[at.Cookie] {
				failed[at.Cookie] = true
				return nfs.Page{}, syscall.ETIMEDOUT
			}
			return onePage(at.Cookie+1, at.Cookie == 4), nil
		}
		dir, err := fs.OpenDir(t.Context(), nil, vfs.Root)
		must(t, err)
		for offset := uint64(0); offset != 5; {
			err := dir.Read(t.Context(), offset, false, func(e *vfs.DirEntry) bool {
				offset = e.Next
				return true
			})
			if !errors.Is(err, syscall.ETIMEDOUT) {
				must(t, err)
			}
		}
	})
}

func TestNamesThatShareACookieAreEachListedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 1, "")
		server.pages = func(nfs.Position) (nfs.Page, error) {
			return nfs.Page{Last: true, Entries: []nfs.DirEntry{{Name: "a", Cookie: 7}, {Name: "b", Cookie: 7}, {Name: "c", Cookie: 7}}}, nil
		}
		dir, err := fs.OpenDir(t.Context(), nil, vfs.Root)
		must(t, err)
		var names string
		var offset uint64
		for range 9 {
			room := true
			must(t, dir.Read(t.Context(), offset, false, func(e *vfs.DirEntry) (taken bool) {
				if taken, room = room, false; taken {
					names, offset = names+e.Name+" ", e.Next
				}
				return taken
			}))
		}
		if names != ". .. a b c " {
			t.Fatal(names)
		}
	})
}

func TestAFileWithoutANameIsNotOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, fs := mountFake(t, 1, "")
		name := vfs.Name{Dir: vfs.Root, Name: "f"}
		entry, err := fs.Lookup(t.Context(), nil, name, nil)
		must(t, err)
		must(t, fs.Unlink(t.Context(), nil, name))
		if _, err := fs.Open(t.Context(), nil, entry.Node, syscall.O_RDONLY, false); !errors.Is(err, syscall.ESTALE) {
			t.Errorf("got %v, want ESTALE so that the kernel looks the name up again", err)
		}
	})
}

func TestCookiesThatEqualTheOffsetsOfTheDots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, fs := mountFake(t, 1, "")
		var offsets []nfs.Cookie
		server.pages = func(nfs.Position) (nfs.Page, error) { return nfs.Page{Last: true}, nil }
		dir, err := fs.OpenDir(t.Context(), nil, vfs.Root)
		must(t, err)
		must(t, dir.Read(t.Context(), 0, false, func(e *vfs.DirEntry) bool {
			offsets = append(offsets, nfs.Cookie(e.Next))
			return true
		}))
		afterDot, afterDotDot := offsets[0], offsets[1]
		server.with(func() { server.dirChange++ })
		server.pages = func(at nfs.Position) (nfs.Page, error) {
			next := max(at.Cookie+1, afterDot)
			return onePage(next, next > afterDotDot), nil
		}
		names, err := list(t, fs)
		if want := []string{".", "..", fmt.Sprint(afterDot), fmt.Sprint(afterDotDot), fmt.Sprint(afterDotDot + 1)}; err != nil || !cmp.Equal(names, want) {
			t.Fatal(names, err)
		}
	})
}

func TestANewNameGetsNoLeaseIfItsDirectoryChangedWhileItWasMade(t *testing.T) {
	for _, changes := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server, fs := mountFake(t, 1, "")
			name, err := namespace.Resolve(fs.mount, vfs.Name{Dir: vfs.Root, Name: "f"})
			must(t, err)
			must(t, name.Parent.Revalidate(t.Context(), nil))
			_, entry, err := name.Add(t.Context(), nil, nil, nil, func() (made nfs.Entry, dir nfs.Update, isNew bool, _ error) {
				made, dir.After = nfs.Entry{Handle: "f", Attr: *server.attr("f")}, server.attr("root")
				if changes {
					server.with(func() { server.dirChange++ })
					must(t, name.Parent.Revalidate(t.Context(), nil))
				}
				return made, dir, true, nil
			})
			must(t, err)
			if leased := entry.NameFresh > 0; leased == changes {
				t.Errorf("the lease is %v where a change is %v", entry.NameFresh, changes)
			}
		})
	}
}
