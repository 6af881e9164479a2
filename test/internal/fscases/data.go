package fscases

import (
	"bytes"
	"io"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

var dataCases = []testCase{
	{"files of awkward sizes arrive whole", 0, func(p pair) {
		for i, size := range []int{0, 1, 3, 3500, 4096, 4097, 128<<10 + 1, 1 << 20, 3<<20 + 5} {
			name, data := string(rune('a'+i)), rig.Noise(byte(i), size)
			rig.WriteFile(p, p.a(name), data)
			rig.WantFile(p, p.b(name), data)
			rig.WantFile(p, p.a(name), data)
		}
	}},
	{"reads, writes and truncation mix over unsent data", 0, func(p pair) {
		const span = 3 << 20
		random, file := rand.New(rand.NewPCG(1, 2)), rig.Open(p, p.a("f"), os.O_RDWR|os.O_CREATE)
		var model []byte
		resize := func(size int) { model = append(model, make([]byte, max(0, size-len(model)))...)[:size] }
		for step := range 150 {
			offset, length := random.IntN(span), 1+random.IntN(1<<random.IntN(19))
			switch choice := random.IntN(20); {
			case choice == 0:
				p.must(file.Truncate(int64(offset)))
				resize(offset)
			case choice < 12:
				data := rig.Noise(byte(step), length)
				rig.WriteAt(p, file, int64(offset), data)
				resize(max(len(model), offset+length))
				copy(model[offset:], data)
			default:
				got := make([]byte, length)
				n, _ := file.ReadAt(got, int64(offset))
				rig.WantBytes(p, got[:n], model[min(offset, len(model)):min(offset+length, len(model))])
			}
		}
		p.must(file.Close())
		rig.WantFile(p, p.b("f"), model)
	}},
	{"only the bytes that were written are sent", 0, func(p pair) {
		rig.WriteFile(p, p.a("f"), "........")
		one, other := rig.Open(p, p.a("f"), os.O_RDWR), rig.Open(p, p.b("f"), os.O_RDWR)
		for _, file := range []*os.File{one, other} {
			_, err := io.ReadAll(file)
			p.must(err)
		}
		rig.WriteAt(p, one, 0, "a")
		rig.WriteAt(p, one, 4, "a")
		rig.WriteAt(p, other, 2, "b")
		p.must(other.Close())
		nextTick()
		p.must(one.Close())
		rig.WantFile(p, p.a("f"), "a.b.a...")
		rig.WantFile(p, p.b("f"), "a.b.a...")
	}},
	{"synchronous writes are on the server when they return", 0, func(p pair) {
		for i, flag := range []int{syscall.O_SYNC, syscall.O_DSYNC, syscall.O_DIRECT} {
			name, data := string(rune('a'+i)), rig.Noise(1, 70_001)
			rig.WriteAt(p, rig.Open(p, p.a(name), os.O_WRONLY|os.O_CREATE|flag), 0, data)
			rig.WantFile(p, p.b(name), data)
		}
	}},
	{"direct reads bypass every cache", 0, func(p pair) {
		rig.WriteFile(p, p.a("f"), "one")
		file, got := rig.Open(p, p.b("f"), os.O_RDONLY|syscall.O_DIRECT), make([]byte, 4096)
		for _, text := range []string{"two", "and three"} {
			rig.WriteFile(p, p.a("f"), text)
			n, _ := file.ReadAt(got, 0)
			rig.WantBytes(p, got[:n], text)
		}
	}},
	{"a shared mapping is written back", 0, func(p pair) {
		file := rig.Open(p, p.a("f"), os.O_RDWR|os.O_CREATE)
		p.must(file.Truncate(1_000_000))
		view, err := unix.Mmap(int(file.Fd()), 0, 1_000_000, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		p.must(err)
		copy(view[700_001:], "hello")
		p.must(unix.Msync(view, unix.MS_SYNC))
		rig.WantFile(p, p.b("f"), slices.Concat(make([]byte, 700_001), []byte("hello"), make([]byte, 299_994)))

		p.must(file.Close())
		nextTick()
		copy(view, "after close")
		p.must(unix.Munmap(view))
		rig.Eventually(p, "the page reaches the server", func() bool {
			got, _ := os.ReadFile(p.b("f"))
			return bytes.HasPrefix(got, []byte("after close"))
		})
	}},
	{"a file created read-only can be written through its descriptor", 0, func(p pair) {
		file, err := os.OpenFile(p.a("f"), os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o444)
		p.must(err)
		rig.WriteAt(p, file, 0, "0123456789")
		p.must(file.Truncate(5))
		p.must(file.Close())
		rig.WantFile(p, p.b("f"), "01234")
		rig.Want(p, "the mode", p.stat(p.b("f")).Mode, syscall.S_IFREG|0o444)
	}},
	{"times set before close stay set", 0, func(p pair) {
		file, stamp := rig.Open(p, p.a("f"), os.O_WRONLY|os.O_CREATE), time.Unix(1e9, 123_456_789)
		rig.WriteAt(p, file, 0, rig.Noise(1, 2_500_000))
		p.must(os.Chtimes(p.a("f"), stamp, stamp))
		p.must(file.Close())
		for _, path := range []string{p.a("f"), p.b("f")} {
			rig.Want(p, "the mtime", p.stat(path).Mtim.Nano(), stamp.UnixNano())
		}
	}},
	{"attributes settle at close", 0, func(p pair) {
		rig.WriteFile(p, p.a("f"), rig.Noise(1, 2_500_000))
		here, there := p.stat(p.a("f")), p.stat(p.b("f"))
		rig.Want(p, "the size", here.Size, there.Size)
		rig.Want(p, "the mtime", here.Mtim, there.Mtim)
		rig.Want(p, "the ctime", here.Ctim, there.Ctim)
	}},
	{"offsets beyond four gibibytes work", 0, func(p pair) {
		file := rig.Open(p, p.a("f"), os.O_RDWR|os.O_CREATE)
		rig.WriteAt(p, file, 5<<30, "end")
		p.must(file.Close())
		got := make([]byte, 8)
		n, _ := rig.Open(p, p.b("f"), os.O_RDONLY).ReadAt(got, 5<<30-2)
		rig.WantBytes(p, got[:n], "\x00\x00end")
	}},
	{"programs run from the mount", 0, func(p pair) {
		rig.Shell(p, p.a(""), "cp /bin/echo .")
		rig.Want(p, "the output", rig.Shell(p, p.b(""), "./echo hi"), "hi\n")
	}},
}
