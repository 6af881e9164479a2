package fscases

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"rdmafs/internal/test/rig"
)

// loadVariable names a directory, and turns the test binary into the load on it.
const loadVariable = "RDMAFS_TEST_LOAD"

func init() {
	if dir := os.Getenv(loadVariable); dir != "" {
		runLoad(dir)
		os.Exit(0)
	}
}

// UnderLoad runs disturb while several threads work on the mount and verify their data. They go on until it has returned.
// They are in another process: a program that this one starts would flush their files, and so wait for a server that is away.
func UnderLoad(t *testing.T, m *rig.Mount, disturb func()) {
	dir := m.Path(rig.Name())
	rig.Must(t, os.Mkdir(dir, 0o755))
	load := exec.Command("/proc/self/exe")
	load.Env = append(os.Environ(), loadVariable+"="+dir, "GORACE=atexit_sleep_ms=0")
	stop, _ := load.StdinPipe()
	failures, _ := load.StderrPipe()
	rig.Must(t, load.Start())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		for lines := bufio.NewScanner(failures); lines.Scan(); {
			t.Error(lines.Text())
		}
		if err := load.Wait(); err != nil {
			t.Error("the load:", err)
		}
	})
	defer func() {
		_ = stop.Close()
		if t.Failed() { // The server may never come back.
			_ = load.Process.Kill()
		}
		watcher.Wait()
	}()
	disturb()
}

// runLoad works until standard input ends, and prints what fails.
func runLoad(dir string) {
	var stop atomic.Bool
	var threads sync.WaitGroup
	for seed := range byte(4) {
		threads.Go(func() {
			if err := churn(dir, seed, &stop); err != nil {
				fmt.Fprintln(os.Stderr, err)
			}
		})
	}
	_, _ = io.Copy(io.Discard, os.Stdin)
	stop.Store(true)
	threads.Wait()
}

// churn makes, checks, moves and removes files until stop is set. No step may fail or run twice.
func churn(dir string, seed byte, stop *atomic.Bool) error {
	random := rand.New(rand.NewPCG(uint64(seed), 0))
	for round := 0; !stop.Load(); round++ {
		sub := filepath.Join(dir, fmt.Sprint(seed, "-", round))
		data := rig.Noise(seed+byte(round), random.IntN(1<<random.IntN(22)))
		steps := []func() error{
			func() error { return os.Mkdir(sub, 0o755) },
			func() error { return writeNew(sub+"/new", data) },
			func() error { return os.Link(sub+"/new", sub+"/link") },
			func() error { return syscall.Rename(sub+"/new", sub+"/moved") },
			func() error { return os.Symlink("moved", sub+"/symlink") },
			func() error { return compare(sub+"/symlink", data) },
			func() error {
				return errors.Join(syscall.Unlink(sub+"/link"), syscall.Unlink(sub+"/moved"), syscall.Unlink(sub+"/symlink"))
			},
			func() error { return syscall.Rmdir(sub) },
		}
		for i, step := range steps {
			if err := step(); err != nil {
				return fmt.Errorf("step %d in %s: %w", i, sub, err)
			}
		}
	}
	return nil
}

func writeNew(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Close())
}

func compare(path string, want []byte) error {
	got, err := os.ReadFile(path)
	if err == nil && !bytes.Equal(got, want) {
		err = fmt.Errorf("%d bytes came back, which are not the %d written", len(got), len(want))
	}
	return err
}
