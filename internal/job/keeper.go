package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"rdmafs/internal/sys/process"
	"rdmafs/internal/sys/reexec"
	"rdmafs/internal/sys/signals"
)

const (
	// quietWait is how long a wait for orphans or for other runs goes unexplained.
	quietWait = 3 * time.Second
	// A daemon that is just starting or ending is tried joinTries times.
	joinTries = 1000
	joinPause = 5 * time.Millisecond
)

// keeper belongs to one goroutine, which handles every event in until.
type keeper struct {
	*brief
	log   *logrus.Logger
	front *link[toKeeper, toFront]
	// members has one for each mount, and news what their daemons say.
	members []*member
	news    chan news

	caught, children chan os.Signal
	relay            relay
	// reminder fires once, for remind.
	reminder <-chan time.Time
	remind   func()

	// command is its process ID while it lives.
	command            int
	started, childless bool
	stops              stops
	ending             Ending
}

// news is a message about a mount, or else the word that its daemon has hung up.
type news struct {
	about   *member
	message fromDaemon
	hungUp  bool
}

// Keep is the whole life of a keeper. An error with the zero ending is a failure of the mount.
func Keep(log *logrus.Logger) (Ending, error) {
	runtime.LockOSThread() // Capabilities and the parent's death signal go by thread.
	k := &keeper{
		log: log, news: make(chan news), caught: make(chan os.Signal, signalBacklog), children: make(chan os.Signal, 1),
		relay: relay{keeper: witness{}, daemon: witness{}},
	}
	catch(k.caught)
	signal.Notify(k.children, syscall.SIGCHLD)
	k.front = newLink[toKeeper, toFront](reexec.Adopt().Parent)
	if k.brief = (<-k.front.in).Brief; k.brief == nil {
		return Ending{}, errors.New("`rdmafs run` ended before its command could start")
	}
	defer k.continueFront()

	workingDir, _ := syscall.Getwd()
	if err := k.prepare(); k.Namespace.forbiddenBy(err) {
		k.front.send(toFront{Forbidden: err.Error()})
		return Ending{}, nil
	} else if err != nil {
		return Ending{}, err
	}
	refusal := k.join()
	for _, m := range k.members {
		m.beneath.Close()
	}
	var failure error
	if refusal == nil && k.ending.Signal == 0 {
		failure = k.start(workingDir, os.Args[1:])
	}
	ran := k.command != 0
	k.started = true
	letGo()
	k.front.send(toFront{Started: true})
	k.reap()
	k.until(func() bool { return k.childless })
	lost := k.leave()
	if line := closingLine(k.members); ran && line != "" {
		k.log.Info(line)
	}
	if err := cmp.Or(refusal, lost); err != nil {
		return Ending{}, err
	}
	return k.ending, failure
}

func (k *keeper) prepare() error {
	if err := k.Namespace.prepare(); err != nil {
		return err
	}
	for _, mount := range k.Mounts {
		beneath, err := k.Namespace.guard(mount.Dir)
		if err != nil {
			return err
		}
		k.members = append(k.members, &member{Mount: mount, Shared: k.Shared, beneath: beneath, log: k.log})
	}
	return nil
}

// join returns when every mount is usable, one has failed, or a signal has ended the wait.
func (k *keeper) join() error {
	refused := func(m *member) bool { return m.refusal != nil }
	pending := func(m *member) bool { return m.link != nil && !m.ready && !m.over }
	var absent *member
	for range joinTries {
		if err := k.approach(); err != nil {
			return err
		}
		k.until(func() bool {
			return k.any(refused) || k.any((*member).missed) || !k.any(pending) || k.ending.Signal != 0
		})
		absent = nil
		for i, m := range k.members {
			if m.refusal != nil {
				return k.naming(m, m.refusal)
			}
			if m.missed() {
				_ = m.link.conn.Close()
				k.members[i] = m.anew()
			}
			if !m.ready {
				absent = m
			}
		}
		if absent != nil {
			k.pause(joinPause)
		}
		if absent == nil || k.ending.Signal != 0 {
			return nil
		}
	}
	return fmt.Errorf("the socket %s, through which runs share %s, is held by a process that does not answer: end it (`ss -xap` names it), or choose another directory",
		addressOf(absent.Dir, k.Shared), absent.Dir)
}

// approach asks for each mount that has not been asked for, and starts one daemon for all those that have none.
func (k *keeper) approach() (err error) {
	var unasked, bound []*member
	for _, m := range k.members {
		if m.link != nil {
			continue
		}
		if failure := m.approach(); failure != nil && !errors.Is(failure, errNoAnswer) {
			err = failure
		}
		unasked = append(unasked, m)
		if m.listener != nil {
			bound = append(bound, m)
		}
	}
	if err == nil && len(bound) > 0 {
		var pid int
		if pid, err = startDaemon(bound, len(k.members)); err != nil {
			err = fmt.Errorf("starting the daemon: %w", err)
		} else {
			k.front.send(toFront{Daemon: pid})
		}
	}
	for _, m := range bound {
		_ = m.listener.Close()
		m.listener, m.ours = nil, err == nil
	}
	for _, m := range unasked {
		if m.link != nil {
			m.link.send(toDaemon{Request: newRequest(m.Mount)})
			go k.listenTo(m)
		}
	}
	return err
}

func (k *keeper) listenTo(m *member) {
	for message := range m.link.in {
		k.news <- news{about: m, message: message}
	}
	k.news <- news{about: m, hungUp: true}
}

func (k *keeper) any(is func(*member) bool) bool { return slices.ContainsFunc(k.members, is) }

// naming says which mount an error is about, if there are several.
func (k *keeper) naming(m *member, err error) error {
	if len(k.Mounts) > 1 && !strings.Contains(err.Error(), m.Dir) {
		return fmt.Errorf("%s: %w", m.Dir, err)
	}
	return err
}

// pause heeds signals, which a sleep would not.
func (k *keeper) pause(length time.Duration) {
	over := false
	k.reminder, k.remind = time.After(length), func() { over = true }
	k.until(func() bool { return over || k.ending.Signal != 0 })
}

func (k *keeper) start(workingDir string, command []string) error {
	if err := enterAgain(workingDir, k.Mounts); err != nil {
		return err
	}
	if err := errors.Join(k.Namespace.disarm(), unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)); err != nil {
		return fmt.Errorf("preparing for the command: %w", err)
	}
	signals.Ignore(k.Ignored)
	pid, err := spawn(command)
	catch(k.caught)
	k.command = pid
	if err != nil {
		k.ending, err = explainSpawn(command[0], err)
	}
	return err
}

// leave returns when the data is on the server. A scheduler kills a daemon
// with the task that started it, so that task stays as long as the daemon does.
func (k *keeper) leave() error {
	k.reminder = nil
	// Another run's daemon, which may be stuck, holds nothing of this one's unless its mount was ready.
	k.members = slices.DeleteFunc(k.members, func(m *member) bool {
		unused := !m.ready && !m.ours
		if unused && m.link != nil {
			_ = m.link.conn.Close()
			m.over = true
		}
		return unused
	})
	for _, m := range k.members {
		m.leave()
	}
	k.until(func() bool { return !k.any(func(m *member) bool { return !m.over }) })
	var failures []string
	for _, m := range k.members {
		if err := m.outcome(); err != nil {
			failures = append(failures, k.naming(m, err).Error())
		}
	}
	serving := func(m *member) bool { return m.ours && !m.gone }
	k.remindOf(func() {
		k.log.Infof("waiting for the other runs that use the mount on %s, which this one made", k.members[slices.IndexFunc(k.members, serving)].Dir)
	})
	k.until(func() bool { return !k.any(serving) })
	if len(failures) > 0 {
		return errors.New(strings.Join(failures, "; "))
	}
	return nil
}

func (k *keeper) remindOf(say func()) { k.reminder, k.remind = time.After(quietWait), say }

func (k *keeper) until(done func() bool) {
	front := k.front.in
	for !done() {
		select {
		case <-k.mirrorStops():
		case sig := <-k.caught:
			k.relay.keeper.saw(sig.(syscall.Signal), time.Now())
			k.interrupt(sig.(syscall.Signal))
		case message, alive := <-front:
			switch {
			case !alive:
				front = nil
				k.frontKilled()
			case message.Back:
				k.stops.frontIsBack()
				k.relay.forget(syscall.SIGTSTP) // It has had its effect. The SIGCONT that says so may be cancelled by the next one.
			default:
				k.frontGot(message.Signal, message.After)
			}
		case n := <-k.news:
			switch {
			case n.hungUp:
				n.about.lose()
			case n.message.Signal != 0:
				k.relay.daemon.saw(n.message.Signal, time.Now())
			default:
				n.about.hear(n.message)
			}
		case <-k.relay.due():
			k.relay.pass(k.heirs())
		case <-k.children:
			k.reap()
		case <-k.reminder:
			k.remind()
		}
	}
}

// heirs returns who gets the front's signals: the command, and after it the orphans.
func (k *keeper) heirs() []int {
	if k.command != 0 {
		return []int{k.command}
	}
	return process.Children()
}

func (k *keeper) frontGot(sig syscall.Signal, afterStop int) {
	switch {
	case sig == syscall.SIGCONT:
		k.relay.forget(syscall.SIGTSTP) // As the kernel does with one that is pending.
		// This one needs no witness: a command that has had it is running.
		k.reap()
		if k.command != 0 && k.stops.isCurrent(afterStop) {
			_ = syscall.Kill(withGroup(k.command), sig)
		}
	case sig == syscall.SIGTSTP && k.command == 0:
		k.stops.begin(sig)
	case k.started:
		k.relay.waiting = append(k.relay.waiting, held{sig, time.Now()})
	}
	k.interrupt(sig)
}

// frontKilled passes on the one signal that the front cannot. What the command has started keeps the mount.
func (k *keeper) frontKilled() {
	k.Front = 0
	if k.command != 0 {
		_ = syscall.Kill(k.command, syscall.SIGKILL)
	} else if !k.started {
		k.ending.Signal = syscall.SIGKILL
	}
}

// interrupt gives a signal its effect on the waits before and after the command.
func (k *keeper) interrupt(sig syscall.Signal) {
	switch {
	case slices.Contains(k.Ignored, sig), sig == syscall.SIGWINCH, sig == syscall.SIGTSTP, sig == syscall.SIGCONT:
	case !k.started:
		k.ending.Signal = sig
	case sig == syscall.SIGINT, sig == syscall.SIGTERM:
		for _, m := range k.members {
			m.interrupt(time.Now())
		}
	}
}

func (k *keeper) reap() {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG|syscall.WUNTRACED|syscall.WCONTINUED, nil)
		k.childless = errors.Is(err, syscall.ECHILD)
		switch {
		case pid <= 0:
			return
		case pid != k.command:
		case status.Continued():
			k.stops.end()
		case status.Stopped():
			k.stops.begin(status.StopSignal())
		default:
			k.command, k.ending = 0, endingOf(status)
			k.stops.end()
			k.remindOf(k.nameOrphans)
		}
	}
}

// mirrorStops brings the front in line with the command. What it returns fires if that has to be done again.
func (k *keeper) mirrorStops() <-chan time.Time {
	if sig, number := k.stops.next(); sig != 0 {
		k.front.send(toFront{Stop: sig, Stopped: k.command, Number: number})
	}
	if !k.stops.frontLags() || k.Front == 0 {
		return nil
	}
	if process.Stopped(k.Front) {
		k.continueFront()
	}
	return time.After(wakeEvery)
}

func (k *keeper) continueFront() {
	if k.stops.asked != 0 && k.Front != 0 {
		_ = syscall.Kill(k.Front, syscall.SIGCONT)
	}
}

func (k *keeper) nameOrphans() {
	var names []string
	for _, pid := range process.Children() {
		names = append(names, process.Name(pid))
	}
	k.log.Infof("the command has ended, and %s stays mounted for what it left running: %s", k.dirs(), strings.Join(names, ", "))
}
