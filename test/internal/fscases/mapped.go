package fscases

import (
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

const mappedSize = 8 << 20

// mapHole makes a file that is one hole, and maps it. No descriptor stays open, whose close in a child would write the pages.
func (p pair) mapHole(name string) []byte {
	p.Helper()
	file := rig.Open(p, p.a(name), os.O_RDWR|os.O_CREATE)
	p.must(file.Truncate(mappedSize))
	view, err := unix.Mmap(int(file.Fd()), 0, mappedSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	p.must(err)
	p.Cleanup(func() { _ = unix.Munmap(view) })
	p.must(file.Close())
	return view
}

var mappedCases = []testCase{
	{"a copy of a sparse file has what was stored in its mapping", 0, func(p pair) {
		for name, script := range map[string]string{
			"cp":  "cp --sparse=auto cp /dev/stdout",
			"cp2": "cp cp2 copy; cat copy",
			"tar": "tar -Scf - tar | tar -xOf -",
		} {
			view := p.mapHole(name)
			p.stat(p.a(name))
			copy(view[mappedSize/2:], "hello")
			want := make([]byte, mappedSize)
			copy(want[mappedSize/2:], "hello")
			rig.WantBytes(p, []byte(rig.Shell(p, p.a(""), script)), want)
		}
	}},
	{"a time that is set after a store in a mapping stays set", 0, func(p pair) {
		view, then := p.mapHole("f"), time.Unix(1e9, 0)
		view[0] = 1
		p.must(os.Chtimes(p.a("f"), then, then))
		p.must(unix.Msync(view, unix.MS_SYNC))
		rig.Want(p, "the time", p.stat(p.b("f")).Mtim, syscall.Timespec{Sec: 1e9})
	}},
}
