package daemon

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/daemon/mounts"
)

// takeMountPoint readies a directory, and keeps this user's other daemons off it until release is called.
func (d *Daemon) takeMountPoint(ctx context.Context, config Config) (release func(), err error) {
	if d.handed {
		return func() {}, nil
	}
	if release, err = mounts.Reserve(ctx, config.Dir); err != nil {
		return nil, err
	}
	if err := mounts.ClearDead(config.Dir); err != nil {
		release()
		return nil, err
	}
	beneath := mounts.OpenBeneath(config.Dir)
	warnOfHidden(d.log, config.Dir, beneath)
	if config.Standalone {
		d.beneath = beneath
	} else {
		beneath.Close()
	}
	return release, nil
}

// checkCacheDir refuses a disk cache that the mount would cover, or that is on any mount of ours. It need not exist yet.
func checkCacheDir(cacheDir, mountPoint string) error {
	if cacheDir == "" {
		return nil
	}
	above, _ := filepath.Abs(cacheDir)
	resolved, err := mounts.Canonical(above)
	for ; err != nil && above != "/"; resolved, err = mounts.Canonical(above) {
		above = filepath.Dir(above)
	}
	top, _ := mounts.Canonical(mountPoint)
	if _, err := mounts.Holding(resolved); err == nil || top != "" && strings.HasPrefix(resolved+"/", top+"/") {
		return fmt.Errorf("cache_dir=%s is on the mount itself, or on another from a server: name a directory on a local disk", cacheDir)
	}
	return nil
}

func warnOfHidden(log *logrus.Logger, dir string, beneath *mounts.Beneath) {
	const most = 3
	names := beneath.Names(most + 1)
	if len(names) == 0 {
		return
	}
	for i, name := range names {
		names[i] = fmt.Sprintf("%q", name)
	}
	if len(names) > most {
		names[most] = "and more"
	}
	log.Warnf("%s is not empty, and the mount hides its files (%s): if a job wrote them after losing its mount, they are not on the server; unmount to get at them",
		dir, strings.Join(names, ", "))
}

// barMountPoint comes before a signal takes the mount away. The programs that use it may
// still be running, and would take the directory beneath for the server.
func (d *Daemon) barMountPoint() {
	if d.beneath == nil {
		return
	}
	dir := d.mount.Dir
	if now, _ := mounts.Find(dir); now.Device == d.mount.Device && d.beneath.Bar() {
		d.log.Warnf("unmounting %s on a signal; so that nothing meant for the server lands there, it is read-only until the next mount or `chmod u+w,-t %s`", dir, dir)
	}
}
