package mount

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"rdmafs/internal/test/rig"
)

// These are the calls for which the kernel uses the size that it holds, even if that has expired.

func TestCopiesWithinTheKernelReachTheEndOfAFileThatHasGrown(t *testing.T) {
	server := rig.Serve(t)
	m := server.Mount(t)
	grown := rig.Noise(1, fileSize)
	for name, copyPart := range map[string]func(to, from int) (int, error){
		"sendfile":        func(to, from int) (int, error) { return unix.Sendfile(to, from, nil, fileSize) },
		"copy_file_range": func(to, from int) (int, error) { return unix.CopyFileRange(from, nil, to, nil, fileSize, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			onServer := filepath.Join(server.Dir, name)
			rig.WriteFile(t, onServer, "short")
			to := rig.Open(t, m.Path(name+".copy"), os.O_WRONLY|os.O_CREATE)
			rig.WantFile(t, m.Path(name), "short")
			rig.WriteFile(t, onServer, grown)

			from := rig.Open(t, m.Path(name), os.O_RDONLY)
			for more := true; more; {
				n, err := copyPart(int(to.Fd()), int(from.Fd()))
				rig.Must(t, err)
				more = n > 0
			}
			rig.Must(t, to.Close())
			rig.WantFile(t, onServer+".copy", grown)
		})
	}
}

func TestOpeningAFileThatHasGrownKeepsWhatAMappingHasChanged(t *testing.T) {
	server := rig.Serve(t)
	m := server.With("actimeo=0").Mount(t)
	onServer := filepath.Join(server.Dir, "file")
	rig.WriteFile(t, onServer, "short")
	file := rig.Open(t, m.Path("file"), os.O_RDWR)
	rig.WriteFile(t, onServer, "longer.")
	rig.Must(t, unix.Fstat(int(file.Fd()), new(unix.Stat_t)))
	rig.Open(t, m.Dir, os.O_RDONLY) // This waits for the notice of the change, which would write the page early.
	rig.Must(t, unix.Fstat(int(file.Fd()), new(unix.Stat_t)))

	mapping, err := unix.Mmap(int(file.Fd()), 0, len("longer."), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	rig.Must(t, err)
	mapping[len(mapping)-1] = '!'
	rig.WantFile(t, m.Path("file"), "longer!")
	rig.Must(t, unix.Munmap(mapping))
}

// readText reads to the end, wants no zeros, and returns the count.
func readText(t *testing.T, from io.Reader) int {
	got, err := io.ReadAll(from)
	if zeros := bytes.Count(got, []byte{0}); err != nil || zeros > 0 {
		t.Errorf("read %d zeros among %d bytes, and the error %v", zeros, len(got), err)
	}
	return len(got)
}

// The kernel fills the rest of a file's last page with zeros, which a new size must not lay open.
func TestFollowersOfAGrowingFileReadOnlyWhatWasWritten(t *testing.T) {
	const lines = 200
	// The more pages the kernel has to drop, the longer the last one lies open.
	const start = 64 << 10
	line := strings.Repeat("x", 36) + "\n"
	server := rig.Serve(t)
	for _, options := range []string{"ac", "actimeo=0"} {
		t.Run(options, func(t *testing.T) {
			m, name := server.With(options).Mount(t), rig.Name()
			log := rig.Open(t, filepath.Join(server.Dir, name), os.O_WRONLY|os.O_CREATE)
			rig.WriteAt(t, log, 0, strings.Repeat("x", start))
			var done atomic.Bool
			var followers sync.WaitGroup
			defer followers.Wait()
			defer done.Store(true)
			follow := func(step func()) {
				followers.Go(func() {
					for !done.Load() && !t.Failed() {
						step()
					}
				})
			}
			for range 2 {
				file := rig.Open(t, m.Path(name), os.O_RDONLY)
				follow(func() { readText(t, file) })
			}
			follow(func() {
				if _, err := os.Stat(m.Path(name)); err != nil {
					t.Error(err)
				}
			})
			for i := 0; i < lines && !t.Failed(); i++ {
				rig.WriteAt(t, log, int64(start+i*len(line)), line)
				file, err := os.Open(m.Path(name))
				rig.Must(t, err)
				if got, want := readText(t, file), start+(i+1)*len(line); got != want {
					t.Errorf("an opening found %d bytes of %d", got, want)
				}
				rig.Must(t, file.Close())
			}
		})
	}
}

func TestWithoutAnAttributeCacheAnOpenFileShowsEachAdditionAtOnce(t *testing.T) {
	server := rig.Serve(t)
	m := server.With("actimeo=0").Mount(t)
	for name, last := range map[string]func(file *os.File, size int) (byte, error){
		"read": func(file *os.File, size int) (byte, error) {
			var got [1]byte
			_, err := file.ReadAt(got[:], int64(size-1))
			return got[0], err
		},
		"seek": func(file *os.File, _ int) (byte, error) {
			var got [1]byte
			_, err := file.Seek(-1, io.SeekEnd)
			if err == nil {
				_, err = file.Read(got[:])
			}
			return got[0], err
		},
		"stat and map": func(file *os.File, _ int) (byte, error) {
			info, err := file.Stat()
			if err != nil {
				return 0, err
			}
			mapping, err := unix.Mmap(int(file.Fd()), 0, int(info.Size()), unix.PROT_READ, unix.MAP_SHARED)
			if err != nil {
				return 0, err
			}
			defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
			got := mapping[len(mapping)-1]
			return got, unix.Munmap(mapping)
		},
	} {
		t.Run(name, func(t *testing.T) {
			const step = 1500
			log := rig.Open(t, filepath.Join(server.Dir, name), os.O_WRONLY|os.O_CREATE)
			file := rig.Open(t, m.Path(name), os.O_RDWR)
			for i := byte(1); i <= 100; i++ {
				_, err := log.Write(bytes.Repeat([]byte{i}, step))
				rig.Must(t, err)
				got, err := last(file, int(i)*step)
				rig.Must(t, err)
				rig.Want(t, "the last byte", got, i)
			}
		})
	}
}

// One rank of a job sets the size of a shared file, and another writes its last block.
func TestAWriteThatMeetsNewsOfGrowthKeepsItsBytes(t *testing.T) {
	server := rig.Serve(t)
	m := server.With("actimeo=0").Mount(t)
	onServer := rig.Open(t, filepath.Join(server.Dir, "file"), os.O_RDWR|os.O_CREATE)
	file := rig.Open(t, m.Path("file"), os.O_RDWR)
	block := rig.Noise(1, os.Getpagesize())
	got := make([]byte, len(block))
	for i := range int64(1000) {
		offset := i * int64(len(block))
		rig.Must(t, onServer.Truncate(offset+int64(len(block))))
		looked := make(chan error)
		go func() { looked <- unix.Fstat(int(file.Fd()), new(unix.Stat_t)) }()
		for range i % 40 { // The write meets each stage of the news in some round.
			_, err := onServer.Stat()
			rig.Must(t, err)
		}
		_, err := file.WriteAt(block, offset)
		rig.Must(t, errors.Join(err, <-looked))
		_, err = file.ReadAt(got, offset)
		rig.Must(t, err)
		rig.WantBytes(t, got, block)
	}
}
