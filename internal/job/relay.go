package job

import (
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"rdmafs/internal/sys/signals"
)

// A signal does not say whom else it was sent to, so the keeper and the daemon serve as witnesses.
// One that the front gets is held for relayDelay, and then judged by who else has had it:
//
//	the keeper and the daemon   it went to every process, as from a scheduler: the command has it
//	the keeper                  it went to the process group, as from a terminal: the command has it, unless it has left the group
//	neither, or the daemon      it went to the front, or to whatever is called rdmafs: it is passed on
const (
	// relayDelay is how far apart the copies of one signal may arrive.
	relayDelay = 250 * time.Millisecond
	// witnessMemory is how long a witness's copy waits for a front that gets no processor.
	witnessMemory = 2 * time.Second

	signalBacklog = 64
)

// catch has the signals delivered that someone may mean for the command.
func catch(caught chan<- os.Signal) {
	signal.Notify(caught, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGABRT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGALRM, syscall.SIGVTALRM, syscall.SIGXCPU, syscall.SIGPWR, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT)
	for sig := signals.FirstRealTime; sig <= signals.Last; sig++ {
		signal.Notify(caught, sig)
	}
	// A standard error that nobody reads must not end the mount. Ignoring this instead would pass on to the command.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
}

// witness holds until when its latest copy of each signal accounts for one that the front gets.
type witness map[syscall.Signal]time.Time

func (w witness) saw(sig syscall.Signal, now time.Time) { w[sig] = now.Add(witnessMemory) }

// confirms reports whether the witness has had a signal that the front got at some time.
func (w witness) confirms(sig syscall.Signal, got time.Time) bool {
	if w[sig].Before(got) {
		return false
	}
	// It now accounts only for close repeats: timeout(1) signals its child and then the group.
	if soon := got.Add(relayDelay); soon.Before(w[sig]) {
		w[sig] = soon
	}
	return true
}

// held is a signal that the front has got.
type held struct {
	signal syscall.Signal
	got    time.Time
}

type relay struct {
	keeper, daemon witness
	waiting        []held
}

func (r *relay) forget(sig syscall.Signal) {
	r.waiting = slices.DeleteFunc(r.waiting, func(h held) bool { return h.signal == sig })
	delete(r.keeper, sig)
	delete(r.daemon, sig)
}

// due fires when pass has work to do.
func (r *relay) due() <-chan time.Time {
	if len(r.waiting) == 0 {
		return nil
	}
	return time.After(time.Until(r.waiting[0].got.Add(relayDelay)))
}

// pass sends the oldest signal to those of the processes that have not had it.
func (r *relay) pass(pids []int) {
	h := r.waiting[0]
	r.waiting = r.waiting[1:]
	toGroup, toDaemon := r.keeper.confirms(h.signal, h.got), r.daemon.confirms(h.signal, h.got)
	for _, pid := range pids {
		group, _ := syscall.Getpgid(pid)
		if toGroup && (toDaemon || group == syscall.Getpgrp()) {
			continue
		}
		if toGroup {
			pid = withGroup(pid)
		}
		_ = syscall.Kill(pid, h.signal)
	}
}

// withGroup names a process for kill(2), along with the group that it has made, if any.
// Had the shell started the command itself, that group would be the one that the terminal signals.
func withGroup(pid int) int {
	if group, _ := syscall.Getpgid(pid); group == pid {
		return -pid
	}
	return pid
}
