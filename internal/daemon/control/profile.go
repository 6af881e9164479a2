package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"time"

	"rdmafs/internal/daemon/mounts"
)

const (
	longestProfile = time.Hour
	// blockRate records every wait of this length, and a share of the shorter ones.
	blockRate = 10 * time.Microsecond
)

// ProfileKinds are the profiles that a daemon can take of itself.
var ProfileKinds = []string{"cpu", "mutex", "block", "heap", "goroutine"}

// ProfileRequest says which profile to take, and for how long if it is Sampled.
type ProfileRequest struct {
	Kind    string  `json:"kind"`
	Seconds float64 `json:"seconds"`
}

// Sampled reports whether the profile covers a stretch of time, and not one moment.
func (r ProfileRequest) Sampled() bool { return r.Kind != "heap" && r.Kind != "goroutine" }

// Check says what is wrong with the request, in the words of the command line.
func (r ProfileRequest) Check() error {
	if !slices.Contains(ProfileKinds, r.Kind) {
		return fmt.Errorf("--profile takes one of %s, not %q", strings.Join(ProfileKinds, ", "), r.Kind)
	}
	if within := r.Seconds > 0 && r.Seconds <= longestProfile.Seconds(); !within {
		return fmt.Errorf("--seconds takes more than 0 and up to %v, not %v", longestProfile.Seconds(), r.Seconds)
	}
	return nil
}

func (r ProfileRequest) length() time.Duration {
	if !r.Sampled() {
		return 0
	}
	return time.Duration(r.Seconds * float64(time.Second))
}

type profileAnswer struct {
	Data  []byte `json:"data"`
	Error string `json:"error,omitempty"`
}

// Profile has a mount's daemon profile itself, and returns the result in pprof's format.
func Profile(ctx context.Context, mount mounts.Mount, request ProfileRequest) ([]byte, error) {
	// A daemon that is stopped shows here, and not only when the profile is due.
	if _, err := Report(mount); err != nil {
		return nil, err
	}
	answer, err := ask(mount, profile)
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	defer context.AfterFunc(ctx, answer.Close)()
	_ = json.NewEncoder(answer.conn).Encode(request)
	answer.timeout += request.length()
	taken, err := next[profileAnswer](answer)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, errHungUp):
		return nil, fmt.Errorf("the daemon of %s has ended, or is of a release that takes no profiles", mount.Dir)
	case err != nil:
		return nil, err
	case taken.Error != "":
		return nil, errors.New(taken.Error)
	}
	return taken.Data, nil
}

// answerProfile cuts the profile short if the client leaves or the mount ends.
func (l *Listener) answerProfile(conn net.Conn, decoder *json.Decoder) {
	var request ProfileRequest
	if decoder.Decode(&request) != nil {
		return
	}
	data, err := takeProfile(request, func() {
		_ = conn.SetDeadline(time.Now().Add(request.length()))
		over := make(chan struct{})
		l.workers.Go(func() {
			_, _ = decoder.Token() // The client sends nothing more, so this ends with it or at the deadline.
			close(over)
		})
		select {
		case <-over:
		case <-l.daemon.Finished():
		}
	})
	answer := profileAnswer{Data: data}
	if err != nil {
		answer.Error = err.Error()
	}
	_ = conn.SetDeadline(time.Now().Add(clientTimeout))
	_ = json.NewEncoder(conn).Encode(answer)
}

// sampling has the kinds that are being sampled. The runtime has one switch for each.
var sampling sync.Map

// takeProfile samples only during wait, since sampling slows the mount.
func takeProfile(request ProfileRequest, wait func()) ([]byte, error) {
	if err := request.Check(); err != nil {
		return nil, err
	}
	if request.Sampled() {
		if _, busy := sampling.LoadOrStore(request.Kind, true); busy {
			return nil, fmt.Errorf("another %s profile is being taken: wait for it to end", request.Kind)
		}
		defer sampling.Delete(request.Kind)
	}
	var data bytes.Buffer
	switch request.Kind {
	case "cpu":
		if err := pprof.StartCPUProfile(&data); err != nil {
			return nil, err
		}
		wait()
		pprof.StopCPUProfile()
		return data.Bytes(), nil
	case "mutex":
		runtime.SetMutexProfileFraction(1)
		wait()
		runtime.SetMutexProfileFraction(0)
	case "block":
		runtime.SetBlockProfileRate(int(blockRate))
		wait()
		runtime.SetBlockProfileRate(0)
	case "heap":
		runtime.GC() // The profile is as of the last collection.
	}
	err := pprof.Lookup(request.Kind).WriteTo(&data, 0)
	return data.Bytes(), err
}
