package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/daemon"
	"rdmafs/internal/daemon/control"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/sys/process"
)

// exitTimeout bounds the wait for a daemon that has finished to be gone.
const exitTimeout = 10 * time.Second

func unmountCommand(log *logrus.Logger) *cobra.Command {
	cmd := &cobra.Command{
		Use: "unmount DIR", Args: cobra.ExactArgs(1),
		Short:             "Unmount, and return when the data is on the server.",
		Aliases:           []string{"umount"},
		ValidArgsFunction: manual.Operands(mountPoints),
	}
	force := cmd.Flags().BoolP("force", "f", false, "unmount even if busy, and drop the data that the server does not take within two seconds")
	cmd.RunE = func(cmd *cobra.Command, operands []string) error {
		entry, err := findMount(operands[0], control.Find)
		if err != nil {
			return err
		}
		u := unmounter{mount: entry.Mount, log: log, started: time.Now(), nextShown: time.Now().Add(time.Second)}
		if entry.Kind != control.Ordinary {
			return u.fromOutside(cmd.Context(), entry, *force)
		}
		u.removeBuried = entry.NoteBuried()
		defer u.removeBuried()
		if *force {
			return u.force(cmd.Context())
		}
		return u.orderly(cmd.Context())
	}
	return cmd
}

type unmounter struct {
	mount              mounts.Mount
	log                *logrus.Logger
	started, nextShown time.Time
	// stalled is the want of a ticket that was last shown.
	stalled string
	// removeBuried does nothing until the mount has been detached.
	removeBuried func()
}

// orderly flushes before it detaches, so that a mount whose server is away can still be found and forced.
func (u *unmounter) orderly(ctx context.Context) error {
	flushing, err := control.Flush(u.mount)
	if errors.Is(err, control.ErrNoDaemon) {
		return u.withoutSocket()
	} else if err != nil {
		return err
	}
	defer flushing.Close()
	flushed, err := flushing.Follow(ctx, u.show)
	if err != nil {
		return err
	}
	recent := u.recentUsers()
	ending, err := control.Await(u.mount)
	if err != nil {
		return err
	}
	defer ending.Close()
	exists := u.mount.Watch()
	if err := mounts.Detach(u.mount.Dir, mounts.IfIdle); errors.Is(err, mounts.ErrBusy) {
		return fmt.Errorf("%w by %s: end them, or add --force", err, u.users())
	} else if err != nil {
		return err
	}
	if exists() {
		u.sayWhatRemains(flushed.PID, u.mount.Places())
		return nil
	}
	if len(recent) > 0 {
		u.log.Warnf("the mount was used by %s, still running: whatever is written under %s from now on does not reach the server", listSome(recent), u.mount.Dir)
	}
	return u.awaitEnd(ctx, ending)
}

func (u *unmounter) users() string {
	return cmp.Or(listSome(process.Using(u.mount.Dir)), "other users' programs or mounts below it")
}

func listSome(names []string) string {
	const most = 10
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func describePlaces(places []mounts.Place) string {
	var names []string
	for _, place := range places {
		if place.PID != 0 {
			place.Dir += " in the mount namespace of " + process.Name(place.PID)
		}
		names = append(names, place.Dir)
	}
	return listSome(names)
}

func (u *unmounter) sayWhatRemains(pid int, places []mounts.Place) {
	where := "in use, through a mount namespace that is out of sight or a mount that was detached lazily"
	if len(places) > 0 {
		where = "mounted on " + describePlaces(places)
	}
	u.log.Infof("%s is unmounted, but %s is still %s; its daemon (%d) stays for as long as that does", u.mount.Dir, u.mount.Source, where, pid)
}

// force ends the daemon only with its last mount point. Which that is shows only
// after detaching, since the kernel may pass an unmount on to other namespaces.
func (u *unmounter) force(ctx context.Context) error {
	release, err := u.mount.Hold()
	if err != nil {
		return err
	}
	defer release()
	flushing, err := control.Flush(u.mount)
	if errors.Is(err, control.ErrNoDaemon) {
		return u.withoutDaemon()
	} else if err != nil {
		return err
	}
	defer flushing.Close()
	if err := mounts.Detach(u.mount.Dir, mounts.Lazily); err != nil {
		return err
	}
	places := u.mount.Places()
	if len(places) > 0 {
		err = u.leaveTo(ctx, places, flushing)
	} else {
		err = u.abandon(ctx)
	}
	if errors.Is(err, control.ErrNoDaemon) || errors.Is(err, control.ErrUnresponsive) {
		u.warnOfNoDaemon()
		if len(places) == 0 {
			u.mount.Abort()
		}
		return nil
	}
	return err
}

func (u *unmounter) abandon(ctx context.Context) error {
	ending, err := control.Abandon(u.mount)
	if err != nil {
		return err
	}
	defer ending.Close()
	return u.awaitEnd(ctx, ending)
}

// leaveTo drops no data, which may have been written through the mount points that remain.
func (u *unmounter) leaveTo(ctx context.Context, places []mounts.Place, flushing *control.Answer) error {
	brief, cancel := context.WithTimeout(ctx, daemon.LastChance)
	defer cancel()
	if _, err := flushing.Follow(brief, func(*control.Progress) {}); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	report, err := control.Report(u.mount)
	if err != nil {
		return err
	}
	u.sayWhatRemains(report.PID, places)
	if unwritten := report.Cache.UnwrittenBytes.Load(); unwritten > 0 {
		u.log.Warnf("the server has not taken %s yet, which the daemon keeps: force the last mount point to drop it", humanize.IBytes(uint64(unwritten)))
	}
	return nil
}

// withoutSocket does not take a daemon for dead just because something has cleaned its socket away.
func (u *unmounter) withoutSocket() error {
	if u.mount.Dead() {
		return u.withoutDaemon()
	}
	u.log.Warnf("the daemon of %s has no socket, so this cannot wait for it to finish writing", u.mount.Dir)
	exists := u.mount.Watch()
	if err := mounts.Detach(u.mount.Dir, mounts.IfIdle); err != nil {
		return err
	}
	u.nameOtherPlaces(exists)
	return nil
}

// withoutDaemon bars the directory, since the programs that lost the mount may still be running.
func (u *unmounter) withoutDaemon() error {
	u.warnOfNoDaemon()
	exists := u.mount.Watch()
	if err := mounts.Detach(u.mount.Dir, mounts.Lazily); err != nil {
		return err
	}
	u.removeBuried()
	beneath := mounts.OpenBeneath(u.mount.Dir)
	defer beneath.Close()
	if beneath.Raise(mounts.UntilNextMount) {
		u.log.Info(mounts.ExplainBar(u.mount.Dir))
	}
	u.nameOtherPlaces(exists)
	return nil
}

func (u *unmounter) warnOfNoDaemon() {
	u.log.Warnf("the daemon of %s is gone or does not answer: data that was not closed or synced may be lost", u.mount.Dir)
}

func (u *unmounter) nameOtherPlaces(exists func() bool) {
	if !exists() {
		return
	}
	if places := u.mount.Places(); len(places) > 0 {
		u.log.Infof("%s is still mounted on %s", u.mount.Source, describePlaces(places))
	}
}

func (u *unmounter) awaitEnd(ctx context.Context, ending *control.Answer) error {
	last, err := ending.Follow(ctx, u.show)
	if err != nil {
		return err
	}
	if !last.Stays {
		process.AwaitExit(last.PID, exitTimeout)
	}
	if last.Error != "" {
		return fmt.Errorf("%s is unmounted, but %s", u.mount.Dir, last.Error)
	}
	return nil
}

func (u *unmounter) show(progress *control.Progress) {
	if progress.Unwritten > 0 && progress.Stalled != u.stalled {
		if u.stalled = progress.Stalled; u.stalled != "" {
			u.log.Warn(u.stalled)
		}
	}
	if time.Now().Before(u.nextShown) {
		return
	}
	u.nextShown = time.Now().Add(time.Second)
	if progress.Unwritten > 0 {
		u.log.Infof("waiting for the server to take %s; --force would drop it", humanize.IBytes(uint64(progress.Unwritten)))
	} else if time.Since(u.started) > 3*time.Second {
		u.log.Info("waiting for the server to close files; --force would stop waiting")
	}
}
