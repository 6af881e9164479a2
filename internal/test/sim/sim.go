// Package sim is the simulator. It runs the real client, from FUSE's requests down to RPC's messages, between a model of
// the kernel and a server in memory. A seed picks the options, the programs' calls and the faults. When the faults stop,
// everything must finish, nothing may be left, and the judge must allow every answer that a program was given.
//
// It runs in a bubble of testing/synctest, so waiting takes no time. Each message and each request is delayed by a time
// that the seed picks, which fixes most of the order of events. The rest is up to Go's scheduler.
package sim

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"rdmafs/internal/buf"
	"rdmafs/internal/mountfs"
	"rdmafs/internal/test/sim/history"
	"rdmafs/internal/test/sim/judge"
	"rdmafs/internal/test/sim/server"
)

const (
	// faultsEnd bounds the time for which faults strike, and hangLimit how long a step may take after that.
	faultsEnd = 20 * time.Minute
	hangLimit = 2 * time.Hour
	// lingering is longer than a client keeps a file open on the server that no program has open.
	lingering = 70 * time.Second
)

// Result is how a run went.
type Result struct {
	Calls, Faults int
	// Rule is empty if all was well. Otherwise Report has the first violation and a short history, and Trace all that happened.
	Rule, Report, Trace string
}

// world is one run.
type world struct {
	plan    plan
	server  *server.Server
	clients []*client
	trace   trace
	// striking counts the faults that are yet to end.
	striking sync.WaitGroup

	mu                     sync.Mutex
	random                 *rand.Rand
	links                  []*link
	faulty                 bool
	faults                 int
	lastProcess, lastStamp int
	calls                  []*history.Call
	reclaims, cuts         []time.Time
}

func (w *world) with(work func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	work()
}

func (w *world) upTo(limit time.Duration) (d time.Duration) {
	w.with(func() { d = time.Duration(w.random.Int64N(int64(limit) + 1)) })
	return d
}

// fork returns a source of chance of its own.
func (w *world) fork() (r *rand.Rand) {
	w.with(func() { r = rand.New(rand.NewPCG(w.random.Uint64(), 0)) })
	return r
}

func (w *world) nextStamp() (stamp uint64) {
	w.with(func() {
		w.lastStamp++
		stamp = uint64(w.lastStamp)
	})
	return stamp
}

// Run runs one seed. No other may run in the process meanwhile, since they would share the count of buffers.
func Run(t *testing.T, seed uint64) (result Result) {
	w := &world{random: rand.New(rand.NewPCG(seed, 0))}
	w.plan = newPlan(w.random)
	violations := w.inBubble(t)
	w.with(func() { result = Result{Calls: len(w.calls), Faults: w.faults} })
	if len(violations) > 0 {
		v := violations[0]
		result.Rule = v.Rule
		if v.Call != nil {
			v.Detail = fmt.Sprintf("process %d's %s: %s", v.Call.Process, v.Call.Request(), v.Detail)
		} else if v.File != 0 {
			v.Detail = fmt.Sprintf("file %d: %s", v.File, v.Detail)
		}
		result.Report = fmt.Sprintf("seed %d: %s: %s\n%v\n%s", seed, v.Rule, v.Detail, w.plan, w.trace.leadingTo(v))
		result.Trace = strings.Join(w.trace.lines(func(event) bool { return true }), "\n")
	}
	return result
}

func (w *world) inBubble(t *testing.T) (violations []judge.Violation) {
	defer func() { // synctest panics if goroutines are left.
		if cause := recover(); cause != nil {
			violations = append(violations, judge.Violation{Rule: "goroutine left", Detail: fmt.Sprint(cause)})
		}
	}()
	synctest.Test(t, func(*testing.T) {
		buffers := buf.InUse()
		problem := w.run()
		time.Sleep(lingering)
		if problem == nil && buf.InUse() != buffers {
			problem = &judge.Violation{Rule: "buffer left", Detail: fmt.Sprint(buf.InUse()-buffers, " more are in use than before")}
		}
		violations = w.judge()
		if problem != nil {
			violations = append(violations, *problem)
		}
	})
	return violations
}

// finishes reports whether work does.
func finishes(work func()) bool {
	done := make(chan struct{})
	go func() {
		work()
		close(done)
	}()
	select {
	case <-done:
		return true
	case <-time.After(hangLimit):
		return false
	}
}

// run returns what goes wrong outside the programs' calls.
func (w *world) run() *judge.Violation {
	config := w.plan.server
	config.Busy, config.CallBack, config.Trace = func() bool { return w.befalls(busy, w.plan.busyRarity) }, w.callBack, w.trace.onWire
	config.Forgets = w.forgets
	w.server = server.New(config, history.Directories...)
	for _, step := range []struct {
		name string
		work func(context.Context) error
	}{
		{"mount", w.mount}, {"work", w.work}, {"drain", w.drain}, {"last reading", w.readEverything}, {"drain", w.drain},
		{"immutable reading", w.readImmutable}, {"drain", w.drain}, {"unmount", w.unmount},
	} {
		var err error
		if !finishes(func() { err = step.work(context.Background()) }) {
			return &judge.Violation{Rule: "hang", Detail: "the " + step.name + " never ends"}
		}
		if err != nil {
			return &judge.Violation{Rule: step.name + " fails", Detail: err.Error()}
		}
	}
	return nil
}

func (w *world) mount(ctx context.Context) error {
	for id, plan := range w.plan.clients {
		c, err := w.newClient(ctx, server.Client(id), plan)
		if err != nil {
			return err
		}
		w.clients = append(w.clients, c)
	}
	return nil
}

func (w *world) runPrograms(clients []*client, each int, run func(*program)) {
	var programs []*program
	for _, c := range clients {
		for range each {
			programs = append(programs, &program{world: w, client: c, random: w.fork()})
		}
	}
	var running sync.WaitGroup
	for _, p := range programs {
		running.Go(func() { run(p) })
	}
	running.Wait()
}

func (w *world) amidFaults(work func()) {
	stopFaults := func() { w.with(func() { w.faulty = false }) }
	w.with(func() { w.faulty = true })
	defer time.AfterFunc(faultsEnd, stopFaults).Stop()
	work()
	stopFaults()
	w.striking.Wait()
}

func (w *world) work(context.Context) error {
	w.amidFaults(func() {
		if w.plan.faults[jam] {
			w.striking.Go(w.jam)
		}
		w.runPrograms(w.clients, w.plan.programs, (*program).run)
	})
	return nil
}

// readImmutable has a further client read the export, now that nothing changes it any more.
func (w *world) readImmutable(ctx context.Context) error {
	w.server.Sync()
	r := w.fork()
	c, err := w.newClient(ctx, server.Client(len(w.clients)), clientPlan{version: pick(r, "3", "4.2"), options: pick(r, "immutable", "immutable,allow_other")})
	if err != nil {
		return err
	}
	w.with(func() { w.clients = append(w.clients, c) })
	w.amidFaults(func() { w.runPrograms([]*client{c}, w.plan.programs, (*program).readShuffled) })
	return nil
}

func (w *world) readEverything(context.Context) error {
	w.runPrograms(w.clients, 1, (*program).readEverything)
	return nil
}

func (w *world) drain(ctx context.Context) error {
	for _, c := range w.clients {
		if err := c.drain(ctx); err != nil {
			return err
		}
	}
	time.Sleep(server.GracePeriod + lingering)
	if left := w.server.Leftovers(); len(left) > 0 {
		slices.Sort(left)
		return fmt.Errorf("the server is left with %s", strings.Join(left, ", "))
	}
	return nil
}

func (w *world) unmount(ctx context.Context) error {
	record := w.server.Record()
	mayHaveLost := len(record.Refusals) > 0 || slices.ContainsFunc(record.Names, func(n server.NameChange) bool { return n.Was != 0 })
	for _, c := range w.clients {
		if err := c.close(ctx); err != nil && (!mayHaveLost || !errors.Is(err, mountfs.ErrDataLost)) {
			return err
		}
	}
	return nil
}

func (w *world) judge() []judge.Violation {
	run := judge.Run{Record: w.server.Record()}
	for _, c := range w.clients {
		run.Clients = append(run.Clients, c.promises())
	}
	if w.plan.faults[jam] {
		run.Patience = jamPatience
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	run.Calls, run.Reclaims, run.Cuts = w.calls, w.reclaims, w.cuts
	return judge.Judge(run)
}
