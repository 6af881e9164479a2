// Package scope moves root's daemon out of the login session that started it, into a systemd scope of its own.
//
// A shutdown signals all of a session's processes at once. A daemon among them would unmount while the others are still saving.
// The new scope is stopped after the sessions and the users of remote filesystems, and before the network.
package scope

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/coreos/go-systemd/v22/unit"
	"github.com/godbus/dbus/v5"

	"rdmafs/internal/sys/userns"
)

// patience is how long a mount waits for systemd.
const patience = 25 * time.Second

// sessionCgroup matches a scope below user.slice: a session's, or one that a terminal or tmux has made.
// A service's or a scheduler's cgroup does not match, since whoever made it expects the daemon to end with it.
var sessionCgroup = regexp.MustCompile(`(?m)^\d+:(name=systemd)?:/user\.slice/.*\.scope$`)

// LeaveSession moves this process, which is about to mount on dir. It does nothing unless the process is root's and in a login session.
func LeaveSession(ctx context.Context, dir string) error {
	cgroups, _ := os.ReadFile("/proc/self/cgroup") // A kernel without cgroups has no systemd.
	if userns.RealUID() != 0 || !sessionCgroup.Match(cgroups) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	manager, err := systemd.NewWithContext(ctx)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		return nil // A chroot or a container sees the session's cgroup, but has no systemd that it may ask.
	}
	if err != nil {
		return err
	}
	defer manager.Close()

	name := "rdmafs-" + rand.Text()[:8] + ".scope" // A process ID can repeat in another PID namespace.
	ended := make(chan string, 1)
	// The order is for stopping. With "ignore-dependencies", the start does not wait for a target that is still coming up.
	if _, err := manager.StartTransientUnitContext(ctx, name, "ignore-dependencies", []systemd.Property{
		systemd.PropDescription(fmt.Sprintf("rdmafs mount on %q", dir)),
		systemd.PropPids(0), // Zero is the caller, whose number may differ in systemd's PID namespace.
		systemd.PropAfter("network.target", "remote-fs-pre.target"),
		systemd.PropBefore(stoppedFirst(ctx, manager, dir)...),
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, ended); err != nil {
		return err
	}
	select {
	case result := <-ended:
		if result != "done" {
			return fmt.Errorf("starting %s: %s", name, result)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("starting %s: %w", name, ctx.Err())
	}
}

// stoppedFirst returns the units that a shutdown is to stop before the daemon.
func stoppedFirst(ctx context.Context, manager *systemd.Conn, dir string) []string {
	// logind orders every session but root's against systemd-user-sessions.service, so root's slice is named too.
	units := []string{"systemd-user-sessions.service", "user-0.slice", "remote-fs.target"}
	// A service with RequiresMountsFor= is ordered against the mount's unit alone. Unless fstab says _netdev,
	// systemd takes that unit for a local disk's and stops it after the network, so waiting for it would make a cycle.
	mount := unit.UnitNamePathEscape(dir) + ".mount"
	if property, err := manager.GetUnitPropertyContext(ctx, mount, "After"); err == nil {
		if after, _ := property.Value.Value().([]string); slices.Contains(after, "network.target") {
			units = append(units, mount)
		}
	}
	return units
}
