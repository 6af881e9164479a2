package fscases

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"rdmafs/internal/rig"
)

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

// UnderLoad runs disturb while several threads work on the mount and verify their data. They go on until it has returned.
func UnderLoad(t *testing.T, m *rig.Mount, disturb func()) {
	dir := m.Path(rig.Name())
	rig.Must(t, os.Mkdir(dir, 0o755))
	var stop atomic.Bool
	var threads sync.WaitGroup
	defer threads.Wait()
	defer stop.Store(true)
	for seed := range byte(4) {
		threads.Go(func() {
			if err := churn(dir, seed, &stop); err != nil {
				t.Error(err)
			}
		})
	}
	disturb()
}

// CutAtRandom cuts a mount's connection at seeded points, RDMAFS_TEST_CUTS times or else
// the given number. Nothing may be lost, and nothing may be left held afterwards.
func CutAtRandom(t *testing.T, m *rig.Mount, proxy *rig.Proxy, cuts int) {
	cuts, _ = strconv.Atoi(cmp.Or(os.Getenv("RDMAFS_TEST_CUTS"), strconv.Itoa(cuts)))
	rig.WriteFile(t, m.Path(rig.Name()), "warm")
	before := m.Stats(t)
	random := rand.New(rand.NewPCG(7, 7))
	UnderLoad(t, m, func() {
		for cut := int64(1); cut <= int64(cuts) && !t.Failed(); cut++ {
			// Each connection gets far enough to answer something, or the back-off would only grow.
			proxy.CutAfter(3000 + random.Int64N(1<<(8+random.IntN(14))))
			rig.Eventually(t, "the connection is cut", func() bool { return proxy.Cuts.Load() >= cut || t.Failed() })
		}
	})
	rig.Eventually(t, "the daemon is back at its baseline", func() bool {
		now := m.Stats(t)
		link := now.Connections[0]
		return link.State == "connected" && link.InFlight.Load() == 0 && link.Exposed.Load() == 0 && now.Process.BufferBytes == 0 &&
			now.Process.Goroutines <= before.Process.Goroutines+2 && now.Process.Descriptors <= before.Process.Descriptors
	})
	after := m.Stats(t)
	t.Logf("%d cuts, %d calls, %d resent; before %+v, after %+v", proxy.Cuts.Load(), after.RPC.Calls.Load(), after.RPC.Retransmits.Load(), before.Process, after.Process)
}

// AwaitTraffic waits until calls flow over the connection with the given index.
func AwaitTraffic(t *testing.T, m *rig.Mount, index int) {
	t.Helper()
	start := m.Stats(t).Connections[index].Received.Messages.Load()
	rig.Eventually(t, fmt.Sprint("connection ", index, " carries calls"), func() bool {
		return t.Failed() || m.Stats(t).Connections[index].Received.Messages.Load() > start+50
	})
}

// FailOver takes away a mount's RDMA path under load, and gives it back.
func FailOver(t *testing.T, m *rig.Mount, rdma *rig.Proxy, whileOnTCP func()) {
	UnderLoad(t, m, func() {
		AwaitTraffic(t, m, 0)
		rdma.Down()
		AwaitTraffic(t, m, 1)
		whileOnTCP()
		rdma.Up(t)
		AwaitTraffic(t, m, 0)
	})
	rig.Eventually(t, "TCP is on standby again", func() bool { return m.Stats(t).Connections[1].State == "standby" })
}
