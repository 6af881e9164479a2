// Package daemon wires a client, a cache, a FUSE server and a control socket into one mount, and ends them in order.
package daemon

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/daemon/control"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/export"
	"rdmafs/internal/fusefs"
	"rdmafs/internal/mountfs"
	"rdmafs/internal/stats"
	"rdmafs/internal/sys/memory"
	"rdmafs/internal/vfs"
)

// LastChance is how long a forced unmount still tries to write.
const LastChance = 2 * time.Second

// Build names this program's build in reports. Package main sets it.
var Build string

// Config is what to mount where.
type Config struct {
	Source, Dir, Options string
	Log                  *logrus.Logger
	// Standalone says that the mount is no job's: it is asked for and unmounted by itself. A signal then bars the
	// directory beneath, and `rdmafs unmount` from another namespace detaches it instead of leaving it to fail requests.
	Standalone bool
	// SharesProcess says that the process serves other mounts too, and so may outlast this one.
	SharesProcess bool
	// Beneath is the directory, if the caller has opened it and then covered it.
	Beneath *mounts.Beneath
	// BeforeMount, if set, is called when the server has been reached, with the directory that is about to be covered.
	BeforeMount func(*mounts.Beneath) error
}

// Daemon serves one mount.
type Daemon struct {
	log     *logrus.Logger
	mount   mounts.Mount
	started time.Time
	// handed says that the mount was given as a descriptor, and so is not in mount.
	handed, standalone, sharesProcess bool
	beneath                           *mounts.Beneath
	removeBuried                      func()

	// remounting guards options and closing.
	remounting sync.Mutex
	closing    bool
	options    string

	export *export.Export
	fs     vfs.FS
	server *fusefs.Server
	socket *control.Listener

	// forced ends with Abandon, and patience a little later, when the server is no longer waited for.
	forced, patience context.Context
	force, giveUp    context.CancelFunc
	// left ends with Leave.
	left     context.Context
	leave    context.CancelFunc
	finished chan struct{}
	outcome  error
}

// Start returns when the mount is usable. If it fails, nothing is left mounted.
func Start(ctx context.Context, config Config) (*Daemon, error) {
	leaveAProcessor()
	memory.LimitHeap()
	export, err := export.Dial(ctx, config.Source, config.Options, config.Log)
	if err != nil {
		return nil, err
	}
	d := &Daemon{log: config.Log, started: time.Now(), export: export, removeBuried: func() {}, finished: make(chan struct{})}
	_, d.handed = mounts.Descriptor(config.Dir)
	d.options, d.standalone, d.sharesProcess = config.Options, config.Standalone, config.SharesProcess
	d.left, d.leave = context.WithCancel(context.Background())
	d.forced, d.force = context.WithCancel(context.Background())
	d.patience, d.giveUp = context.WithCancel(context.Background())
	if err := d.attach(ctx, config); err != nil {
		if d.server != nil {
			_ = d.server.Unmount(ctx)
		}
		d.beneath.Close()
		_ = export.Close(ctx)
		return nil, err
	}
	return d, nil
}

// leaveAProcessor leaves one to the programs that use the mount, unless the user has chosen.
// Go wakes an idle one for each goroutine that becomes ready, which costs more than a small call does.
var leaveAProcessor = sync.OnceFunc(func() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(1, runtime.GOMAXPROCS(0)-1))
	}
})

func (d *Daemon) attach(ctx context.Context, config Config) error {
	if err := checkCacheDir(d.export.Options.Cache.Dir, config.Dir); err != nil {
		return err
	}
	volume, err := mountfs.Open(d.export)
	if err != nil {
		return err
	}
	d.fs = volume.FS
	if d.handed {
		d.server, err = fusefs.Mount(volume, config.Dir)
	} else {
		err = d.mountOn(ctx, volume, config)
	}
	if err != nil {
		return err
	}
	d.socket, err = control.Listen(d.mount, d)
	return err
}

// Run serves until the filesystem is unmounted, or unmounts it when ctx ends, and
// returns when its data is safe. A second SIGINT or SIGTERM stops the waiting.
func (d *Daemon) Run(ctx context.Context) error {
	defer d.force()
	signal.Ignore(syscall.SIGHUP, syscall.SIGPIPE)
	return d.run(ctx, d.losePatience)
}

func (d *Daemon) run(ctx context.Context, losePatience func(context.Context)) error {
	select {
	case <-d.server.Done():
	case <-ctx.Done():
		d.barMountPoint()
	case <-d.forced.Done():
	case <-d.left.Done():
	}
	if d.standalone {
		d.beneath.Close()
	}
	go losePatience(ctx)

	if err := d.server.Unmount(d.patience); err != nil {
		d.log.Warn(err)
	}
	d.removeBuried()
	d.endRemounts()
	d.outcome = d.fs.Close(d.patience)
	if err := d.export.Close(d.patience); err != nil {
		d.log.Debugf("leaving the server: %v", err)
	}
	close(d.finished)
	d.socket.Close()
	return d.outcome
}

// losePatience ends the wait for the server after Abandon or a second signal.
// One signal does not: systemd sends it to what is left of a unit that it has unmounted.
func (d *Daemon) losePatience(firstSignal context.Context) {
	select {
	case <-firstSignal.Done():
	case <-d.forced.Done():
	}
	signals, further := make(chan os.Signal, 1), 1
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	if d.handed {
		further++ // After the scheduler's signal to the whole job, the container's runtime sends its own.
	}
	for range further {
		select {
		case <-signals:
		case <-d.forced.Done():
		}
	}
	time.AfterFunc(LastChance, d.giveUp)
}

// Report implements control.Daemon.
func (d *Daemon) Report() *stats.Report {
	report := d.export.Report()
	mount := d.server.Mount()
	report.MountPoint, report.PID, report.Started, report.Cache = mount.Dir, os.Getpid(), d.started, d.fs.Counters()
	report.Build, report.Process, report.Busiest = Build, stats.OwnProcess(), d.server.Busiest()
	select {
	case <-d.server.Done(): // The number may be another filesystem's by now.
	default:
		report.Device = mount.Device
	}
	return report
}

// OnLoss is that of vfs.FS.
func (d *Daemon) OnLoss(tell func(path string, err error)) { d.fs.OnLoss(tell) }

// Flush implements control.Daemon.
func (d *Daemon) Flush() <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_ = d.fs.Sync(d.patience) // What fails is reported when the daemon finishes.
		// Whatever needs the server is waited for now, while the mount can still be found and forced.
		_ = d.fs.AwaitClosed(d.patience)
	}()
	return done
}

// Abandon implements control.Daemon.
func (d *Daemon) Abandon() { d.force() }

// Leave implements control.Daemon.
func (d *Daemon) Leave(force bool) {
	if !d.standalone {
		d.server.StayInTree()
	}
	if force {
		d.force()
	}
	d.leave()
}

// Finished implements control.Daemon.
func (d *Daemon) Finished() <-chan struct{} { return d.finished }

// SharesProcess implements control.Daemon.
func (d *Daemon) SharesProcess() bool { return d.sharesProcess }

// Outcome implements control.Daemon.
func (d *Daemon) Outcome() error { return d.outcome }
