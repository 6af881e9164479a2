package mount

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"rdmafs/internal/nfs/v3/wire"
	"rdmafs/internal/rpc"
	"rdmafs/internal/test/rig"
	"rdmafs/internal/xdr"
)

const (
	// These are offsets in a reply that has every optional attribute.
	resultsAt  = rpc.ReplyHeaderSize + xdr.Unit
	afterAttr  = resultsAt + xdr.Unit + wire.AttrSize
	readDataAt = afterAttr + 3*xdr.Unit
	writeCount = afterAttr + 7*xdr.Unit

	namesInPage = 100
)

// forged returns a READ's reply with other data, and so much added to its XID.
func forged(a *answer, skew uint32) []byte {
	reply := append(slices.Clone(a.reply[:readDataAt]), bytes.Repeat([]byte{'!'}, len(a.reply)-readDataAt)...)
	order.PutUint32(reply, order.Uint32(reply)+skew)
	return reply
}

// withData returns a READ's reply that has a count, a length and data of the given sizes, and is not the file's end.
func withData(a *answer, count, length, data int) []byte {
	e := xdr.AppendTo(a.reply[:afterAttr])
	e.Uint32(uint32(count))
	e.Bool(false)
	e.Uint32(uint32(length))
	e.Fixed(bytes.Repeat([]byte{'!'}, data))
	return record(e.Bytes())
}

func askedFor(a *answer) int { return int(order.Uint32(a.args[len(a.args)-xdr.Unit:])) }

// endless answers each READDIRPLUS with a page that is not the last. entry gives the name and the cookie that follow a cookie.
func endless(entry func(after uint64) (string, uint64)) spoiler {
	return every(wire.ReadDirPlus, func(a *answer) []byte {
		args := xdr.NewDecoder(a.args)
		wire.DecodeHandle(args)
		cookie := args.Uint64()
		e := xdr.AppendTo(a.reply[:afterAttr])
		order.PutUint32(a.reply[rpc.ReplyHeaderSize:], 0) // The server may have refused the cookie.
		e.Uint64(0)
		for range namesInPage {
			var name string
			name, cookie = entry(cookie)
			e.Bool(true)
			e.Uint64(cookie + 1)
			e.String(name)
			e.Uint64(cookie)
			e.Uint64(0) // Neither attributes nor a handle.
		}
		e.Uint64(0) // Neither more entries nor the end.
		return record(e.Bytes())
	})
}

// Offsets in a fattr3 (RFC 1813 §2.6).
const typeAt, linksAt, sizeAt, fileIDAt, mtimeAt = 0, 8, 20, 52, 68

// attribute replaces a field wherever a reply describes the scene's file.
func (s *scene) attribute(offset int, value []byte) spoiler {
	var stat syscall.Stat_t
	rig.Must(s.t, syscall.Stat(s.onServer("file"), &stat))
	const fsid = 1
	landmark := order.AppendUint64(order.AppendUint64(nil, fsid), stat.Ino)
	return func(a *answer) []byte {
		at := bytes.Index(a.reply, landmark)
		if at < 0 {
			return nil
		}
		copy(a.reply[at+8-fileIDAt+offset:], value)
		return record(a.reply)
	}
}

func TestAMisbehavingServer(t *testing.T) {
	l := newLiar(t, "")
	l.breakTheStream(t)
	l.answerNoCall(t)
	l.miscount(t)
	l.spoilListings(t)
	l.spoilAttributes(t)
	rig.Eventually(t, "the daemon holds no buffer", func() bool { return l.Stats(t).Process.BufferBytes == 0 })
}

func TestAReplyThatNeverComesIsAskedForAgain(t *testing.T) {
	l := newLiar(t, "timeo=5")
	for name, spoil := range map[string]spoiler{
		"an unknown XID in its place": func(a *answer) []byte { return record(forged(a, 1<<31)) },
		"silence within its data": func(a *answer) []byte {
			a.then = fallSilent
			return record(forged(a, 0))[:len(a.reply)/2]
		},
	} {
		l.run(t, name, func(t *testing.T, s *scene) { rig.Must(t, s.during(first(wire.Read, spoil), s.read)) })
	}
}

func (l *liar) breakTheStream(t *testing.T) {
	for name, spoil := range map[string]spoiler{
		"a connection that ends within the data": func(a *answer) []byte {
			a.then = hangUp
			return record(forged(a, 0))[:len(a.reply)/2]
		},
		"a record of two gibibytes": func(a *answer) []byte {
			return append(order.AppendUint32(nil, math.MaxUint32), forged(a, 0)...)
		},
		"fragments that add up to too much": func(a *answer) []byte {
			return bytes.Repeat(append(order.AppendUint32(nil, uint32(len(a.reply))), forged(a, 0)...), rpc.MaxMessage/len(a.reply)+1)
		},
		"empty fragments without end":  func(*answer) []byte { return make([]byte, 1<<20) },
		"a record with only an XID":    func(a *answer) []byte { return record(a.reply[:xdr.Unit]) },
		"neither a call nor its reply": func(a *answer) []byte { return record(a.reply[:xdr.Unit], []byte("junk"), a.reply[2*xdr.Unit:]) },
	} {
		l.run(t, name, func(t *testing.T, s *scene) {
			before := s.Stats(t).Connections[0].Connects
			rig.Must(t, s.during(first(wire.Read, spoil), s.read))
			after := s.Stats(t)
			rig.Want(t, "the number of new connections", after.Connections[0].Connects-before, 1)
			rig.Want(t, "the number of timeouts", after.RPC.Timeouts.Load(), 0)
		})
	}
}

func (l *liar) answerNoCall(t *testing.T) {
	for name, spoil := range map[string]spoiler{
		"a second reply": func(a *answer) []byte { return append(record(a.reply), record(forged(a, 0))...) },
		"an unknown XID": func(a *answer) []byte { return append(record(forged(a, 1<<31)), record(a.reply)...) },
	} {
		l.run(t, name, func(t *testing.T, s *scene) {
			before := s.Stats(t).Connections[0].BadXIDs.Load()
			rig.Must(t, s.during(every(wire.Read, spoil), s.read))
			rig.Eventually(t, "each is counted", func() bool { return s.Stats(t).Connections[0].BadXIDs.Load()-before == s.spoiled.Load() })
		})
	}
}

func (l *liar) miscount(t *testing.T) {
	for name, spoil := range map[string]spoiler{
		"a reply that ends within its header":     func(a *answer) []byte { return record(a.reply[:3*xdr.Unit]) },
		"a reply that ends before its status":     func(a *answer) []byte { return record(a.reply[:rpc.ReplyHeaderSize]) },
		"a reply that ends within its attributes": func(a *answer) []byte { return record(a.reply[:afterAttr-xdr.Unit]) },
		"a reply that ends before its data":       func(a *answer) []byte { return record(a.reply[:readDataAt]) },
		"a reply that ends within its data":       func(a *answer) []byte { return record(a.reply[:len(a.reply)-xdr.Unit]) },
		"more data than was asked for":            func(a *answer) []byte { n := askedFor(a) + 1; return withData(a, n, n, n) },
		"a count beyond what was asked for":       func(a *answer) []byte { n := askedFor(a); return withData(a, n+1, n, n) },
		"a count beyond the data":                 func(a *answer) []byte { return withData(a, askedFor(a), 4, 4) },
		"a count short of the data":               func(a *answer) []byte { return withData(a, 4, 8, 8) },
		"a length of two gibibytes":               func(a *answer) []byte { return withData(a, 4, math.MaxInt32, 4) },
		"no data and no end":                      func(a *answer) []byte { return withData(a, 0, 0, 0) },
	} {
		l.run(t, name, func(t *testing.T, s *scene) { rig.WantError(t, s.during(every(wire.Read, spoil), s.read), syscall.EIO) })
	}
	for _, count := range []uint32{0, fileSize} {
		l.run(t, fmt.Sprint("a WRITE of 8 bytes that took ", count), func(t *testing.T, s *scene) {
			spoil := every(wire.Write, func(a *answer) []byte {
				order.PutUint32(a.reply[writeCount:], count)
				return record(a.reply)
			})
			rig.WantError(t, s.during(spoil, func() error { return os.WriteFile(s.path("new"), []byte("doubtful"), 0o644) }), syscall.EIO)
		})
	}
}

func (l *liar) spoilListings(t *testing.T) {
	named := func(name string) spoiler {
		return endless(func(after uint64) (string, uint64) { return name, after + 1 })
	}
	cycle := func(length uint64) spoiler {
		return endless(func(after uint64) (string, uint64) { return fmt.Sprint(after), after%length + 1 })
	}
	for name, c := range map[string]struct {
		spoil spoiler
		want  error
	}{
		"a name with a slash":                 {named("../escape"), syscall.EIO},
		"a name with a NUL":                   {named("a\x00b"), syscall.EIO},
		"an empty name":                       {named(""), syscall.EIO},
		"a name that is too long":             {named(strings.Repeat("n", 1025)), syscall.EIO},
		"nothing but dots":                    {named(".."), syscall.EIO},
		"a page that ends where it began":     {endless(func(uint64) (string, uint64) { return "name", 0 }), syscall.EIO},
		"cookies that stand still":            {cycle(1), syscall.EIO},
		"cookies that go round within a page": {cycle(namesInPage - 1), syscall.ELOOP},
		"cookies that go round":               {cycle(5 * namesInPage), syscall.ELOOP},
	} {
		l.run(t, name, func(t *testing.T, s *scene) {
			rig.WantError(t, s.during(c.spoil, func() error {
				names, err := s.list(1000 * namesInPage)
				if err == nil {
					t.Errorf("%d names, and still no error", len(names))
				}
				return err
			}), c.want)
		})
	}
	l.run(t, "a last name whose cookie is the start", func(t *testing.T, s *scene) {
		page := named("name")
		spoil := every(wire.ReadDirPlus, func(a *answer) []byte {
			reply := page(a)
			const cookieFromEnd = 6 * xdr.Unit
			order.PutUint64(reply[len(reply)-cookieFromEnd:], 0)
			order.PutUint32(reply[len(reply)-xdr.Unit:], 1)
			return reply
		})
		rig.WantError(t, s.during(spoil, func() error {
			dir := rig.Open(t, s.path(""), os.O_RDONLY)
			for range 100 {
				if _, err := dir.Readdirnames(namesInPage); err != nil {
					return err
				}
			}
			return nil
		}), syscall.ELOOP)
	})
	// This cannot be told from a large directory until millions of pages have passed.
	l.run(t, "a listing without end is fetched only as it is read", func(t *testing.T, s *scene) {
		const pages = 50
		rig.Must(t, s.during(cycle(math.MaxInt64), func() error {
			_, err := s.list(pages * namesInPage)
			return err
		}))
		if fetched := s.spoiled.Load(); fetched > 2*pages {
			t.Errorf("%d pages were fetched for %d", fetched, pages)
		}
	})
}

func (l *liar) spoilAttributes(t *testing.T) {
	word := func(value uint32) []byte { return order.AppendUint32(nil, value) }
	for name, c := range map[string]struct {
		offset int
		value  []byte
		want   error
	}{
		"type 0":          {typeAt, word(0), syscall.EIO},
		"type 257":        {typeAt, word(257), syscall.EIO},
		"a negative size": {sizeAt, word(1 << 31), syscall.EIO},
		// This is brought into range.
		"a second of nanoseconds": {mtimeAt + xdr.Unit, word(1e9), nil},
		// The protocol allows these, so they are shown, and must not change what is read.
		"the last time":  {mtimeAt, word(math.MaxUint32), nil},
		"no links":       {linksAt, word(0), nil},
		"the most links": {linksAt, word(math.MaxUint32), nil},
	} {
		for _, known := range []bool{false, true} {
			l.run(t, fmt.Sprintf("%s/known=%v", name, known), func(t *testing.T, s *scene) {
				if known {
					rig.Must(t, s.read())
				}
				rig.WantError(t, s.during(s.attribute(c.offset, c.value), s.read), c.want)
			})
		}
	}
}
