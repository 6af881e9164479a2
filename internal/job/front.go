package job

import (
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/sys/reexec"
	"rdmafs/internal/sys/signals"
	"rdmafs/internal/sys/userns"
)

// brief is what a keeper has to know, besides the command in its arguments.
type brief struct {
	Config
	Namespace namespace
	Front     int
	// Ignored are the signals that the command starts out ignoring.
	Ignored []syscall.Signal
}

// toKeeper is first a brief, and then each signal that the front gets, or the word that it is back from a stop.
type toKeeper struct {
	Brief  *brief
	Signal syscall.Signal
	// After is the number of the last stop that the front was asked for.
	After int
	Back  bool
}

// toFront has one of its parts set.
type toFront struct {
	// Forbidden says why the namespace is of no use.
	Forbidden string
	// Daemon is a child that the front has gained.
	Daemon int
	// Started says that the command has its descriptors.
	Started bool
	// Stop is a signal for the front to stop itself with. If Stopped is not 0, it does so only while that process is still stopped.
	Stop    syscall.Signal
	Stopped int
	// Number is that of the stop.
	Number int
}

// Run runs a command with its mounts, and returns when they have gone, or have only other runs left to serve.
// What goes wrong after the keeper has started is reported by the keeper, and shows in the ending.
func Run(config Config, command []string, log *logrus.Logger) (Ending, error) {
	caught := make(chan os.Signal, signalBacklog)
	catch(caught)
	if name := launcherIn(command); name != "" {
		log.Warnf("the tasks that %s starts elsewhere do not see this mount, and find the local disk under %s: "+
			"turn it around, as in `%[1]s rdmafs run SOURCE DIR -- COMMAND`", name, config.dirs())
	}
	if config.Shared && userns.Carried() && !mounts.MayMount() {
		log.Infof("the mount on %s is private, since none can be shared from within another private run", config.dirs())
		config.Shared = false
	}
	b := &brief{Config: config, Front: os.Getpid(), Ignored: signals.Inherited}
	if !config.Shared {
		b.Namespace = planNamespace()
	}
	ending, err := runKeeper(b, command, caught)
	if errors.Is(err, errForbidden) {
		log.Warnf("%v, so %s is an ordinary mount, as with --shared", err, config.dirs())
		b.Shared, b.Namespace = true, namespace{}
		return runKeeper(b, command, caught)
	}
	return ending, err
}

func runKeeper(b *brief, command []string, caught <-chan os.Signal) (Ending, error) {
	pid, keeper, err := startKeeper(b, command)
	if err != nil {
		return Ending{}, err
	}
	defer keeper.close()
	keeper.send(toKeeper{Brief: b})
	var daemons []int
	lastStop := 0
	for {
		select {
		case sig := <-caught:
			keeper.send(toKeeper{Signal: sig.(syscall.Signal), After: lastStop})
		case message, alive := <-keeper.in:
			switch {
			case !alive:
				ending := endingOf(reexec.Wait(pid))
				for _, daemon := range daemons {
					reexec.Wait(daemon)
				}
				return ending, err
			case message.Forbidden != "":
				err = fmt.Errorf("%w (%s)", errForbidden, message.Forbidden)
			case message.Daemon != 0:
				daemons = append(daemons, message.Daemon)
			case message.Started:
				letGo()
			default:
				if message.Stopped == 0 || process.Stopped(message.Stopped) {
					signals.Raise(message.Stop)
				}
				lastStop = message.Number
				keeper.send(toKeeper{Back: true})
			}
		}
	}
}

// startKeeper gives it the command as its arguments, so that a `pkill -f` that hits the command hits the keeper too.
func startKeeper(b *brief, command []string) (int, *link[toFront, toKeeper], error) {
	pid, keeper, err := reexec.Start(reexec.Keeper, append([]string{string(reexec.Keeper)}, command...), b.Namespace.attributes())
	if b.Namespace.forbiddenBy(err) {
		return 0, nil, fmt.Errorf("%w (%s)", errForbidden, explainRefusal(err))
	} else if err != nil {
		return 0, nil, fmt.Errorf("starting the job: %w", err)
	}
	return pid, newLink[toFront, toKeeper](keeper), nil
}
