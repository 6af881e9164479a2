package daemon

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/daemon/mounts"
)

// WarnOfHidden gives Start's warning about the files in a directory, for a caller that is about to cover it.
func WarnOfHidden(log *logrus.Logger, dir string) {
	if _, err := mounts.Find(dir); err == nil {
		return // They are a server's.
	}
	beneath := mounts.OpenBeneath(dir)
	defer beneath.Close()
	warnOfHidden(log, dir, beneath)
}

// RunForJob is Run without any regard for signals, which a scheduler
// sends to the daemon along with the job. Only Abandon stops the waiting.
func (d *Daemon) RunForJob(ctx context.Context) error {
	defer d.force()
	return d.run(ctx, func(context.Context) {
		<-d.forced.Done()
		time.AfterFunc(LastChance, d.giveUp)
	})
}
