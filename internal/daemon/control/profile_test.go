package control

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/stats"
)

// idleDaemon has only what a profile asks of a daemon.
type idleDaemon struct {
	Daemon
	finished chan struct{}
}

func (idleDaemon) Report() *stats.Report       { return &stats.Report{} }
func (d idleDaemon) Finished() <-chan struct{} { return d.finished }

// awaitSampling waits until mutexes are sampled, or until they no longer are.
func awaitSampling(on bool) {
	for {
		if _, busy := sampling.Load("mutex"); busy == on && (runtime.SetMutexProfileFraction(-1) != 0) == on {
			return
		}
		time.Sleep(time.Millisecond)
	}
}

func TestSamplingEndsWithItsClientOrItsMount(t *testing.T) {
	daemon := idleDaemon{finished: make(chan struct{})}
	listener, err := Listen(mounts.Mount{}, daemon)
	if err != nil {
		t.Fatal(err)
	}
	mount, request := mounts.Mount{Socket: listener.socket.Addr().String()}, ProfileRequest{"mutex", longestProfile.Seconds()}
	outcome := make(chan error)
	start := func(ctx context.Context) {
		go func() {
			_, err := Profile(ctx, mount, request)
			outcome <- err
		}()
		awaitSampling(true)
	}

	ctx, leave := context.WithCancel(t.Context())
	start(ctx)
	if _, err := Profile(t.Context(), mount, request); err == nil || !strings.Contains(err.Error(), "another mutex profile") {
		t.Errorf("a second profile gave %v", err)
	}
	leave()
	if err := <-outcome; !errors.Is(err, context.Canceled) {
		t.Errorf("the client that left got %v", err)
	}
	awaitSampling(false)

	start(t.Context())
	close(daemon.finished)
	listener.Close()
	if err := <-outcome; err != nil {
		t.Errorf("the end of the mount gave %v", err)
	}
	awaitSampling(false)
}
