// Package nfsclient reads and writes the files of an NFS export without mounting it, over RDMA or TCP
// and with version 3, 4.1 or 4.2. It needs neither root nor FUSE.
//
// # Names
//
// A name is a slash-separated path from the top of the export, or from a [Dir], with or without a leading slash.
// Symbolic links are followed within that directory. A name or a link that leads out of it, as every
// absolute link does, fails with EXDEV.
//
// # Consistency
//
// Nothing is cached. Every read asks the server, and every write is on the server's stable storage
// when it returns, so there is nothing to flush. That makes small writes slow: use large buffers,
// whose pieces travel in parallel. A file that is removed while it is open may fail with ESTALE.
//
// # Errors
//
// Errors about files are [*fs.PathError] or [*os.LinkError]. [errors.Is] matches them with
// a [syscall.Errno], with the errors of package [io/fs], or with the context's error.
//
// While the server is unreachable, a call waits until its context ends or the option soft
// gives up. A change whose call ended in either way may still take effect. If its context ended,
// the client's later calls on that file or name wait for its outcome, so that it undoes none of them.
package nfsclient

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"sync"
	"syscall"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/export"
	"rdmafs/internal/handoff"
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/attach"
	"rdmafs/internal/nfs/order"
)

// ErrUnreachable is wrapped by an error of Dial if trying again later may succeed.
var ErrUnreachable = attach.ErrUnreachable

var errCached = errors.New("this client belongs to a cache, which would not see what it does: dial another")

// Dialer holds what Dial takes besides the source and its options. The zero value is ready to use.
type Dialer struct {
	// Log gets a line for the transport that was chosen, and for each outage. If it is nil, nothing is logged.
	Log *logrus.Logger
	// Logger, if set, is used instead of Log.
	Logger *slog.Logger
}

// Dial connects to an export with no log. [Dialer.Dial] describes its arguments.
func Dial(ctx context.Context, source, options string) (*Client, error) {
	return Dialer{}.Dial(ctx, source, options)
}

// Dial connects to an export. source and options are those of `rdmafs mount`, such as "server:/data"
// and "vers=4.2,proto=rdma". The options about caching and the kernel take effect only if the client
// is mounted, and those about the daemon (bg, retry, logging) never. ctx bounds only the dialling.
func (d Dialer) Dial(ctx context.Context, source, options string) (*Client, error) {
	if d.Logger != nil {
		d.Log = forwardTo(d.Logger)
	}
	attached, err := export.Dial(ctx, source, options, d.Log)
	if err != nil {
		return nil, err
	}
	return newClient(attached), nil
}

type dialled = handoff.Sealed[*export.Export]

// Client is a connection to one export. It reconnects by itself, and may be used concurrently.
// It has the methods of the export's top directory.
type Client struct {
	*Dir
	dialled
	ops      *order.Ops
	limits   nfs.Limits
	readOnly bool

	// life ends with Close. running counts the calls.
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	files map[*openFile]struct{}
}

func newClient(attached *export.Export) *Client {
	c := &Client{
		dialled: handoff.Seal(attached), ops: attached.Ops, limits: attached.Ops.Limits(),
		readOnly: attached.Options.Kernel.Flags&syscall.MS_RDONLY != 0,
		files:    map[*openFile]struct{}{},
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.Dir = c.dirAt(c.ops.Root().Handle)
	return c
}

// run does the work of one call, under a context that Close ends too.
func (c *Client) run(ctx context.Context, work func(context.Context) error) error {
	return asErrno(c.runRaw(ctx, work))
}

// runRaw is run for a part of a call, whose caller needs the server's own status.
func (c *Client) runRaw(ctx context.Context, work func(context.Context) error) error {
	if err := c.admit(ctx); err != nil {
		return err
	}
	defer c.running.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.life, cancel)()
	return c.blameClose(work(ctx))
}

// blameClose says that the client is closed, if that is why a call was cancelled.
func (c *Client) blameClose(err error) error {
	if errors.Is(err, context.Canceled) && c.life.Err() != nil {
		return fs.ErrClosed
	}
	return err
}

func asErrno(err error) error {
	if status, ok := err.(nfs.Status); ok { //nolint:errorlint // A wrapped status comes with an explanation, which is kept.
		return status.Errno() // os.IsNotExist and its like know only this.
	}
	return err
}

func (c *Client) admit(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.life.Err() != nil:
		return fs.ErrClosed
	case !handoff.Open(c).Claim(export.Directly):
		return errCached
	case ctx.Err() != nil:
		return ctx.Err()
	}
	c.running.Add(1)
	return nil
}

// runOn is run for a call that concerns one name.
func (c *Client) runOn(ctx context.Context, op, name string, work func(context.Context) error) error {
	return pathError(op, name, c.run(ctx, work))
}

func pathError(op, name string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: name, Err: err}
}

// Close fails the calls that are running, closes the open files, gives back what the server holds for
// the client and disconnects. It waits for the server for a few seconds at most, and loses no data.
func (c *Client) Close(ctx context.Context) error {
	c.mu.Lock()
	closed := c.life.Err() != nil
	c.end()
	c.mu.Unlock()
	handoff.Open(c).Claim(export.Directly) // No cache can take it now.
	if closed {
		return fs.ErrClosed
	}
	c.running.Wait()
	farewell, cancel := context.WithTimeout(ctx, attach.FarewellTimeout)
	defer cancel()
	for f := range c.files {
		_ = f.remote.Close(farewell) // The server drops what is left with the session.
	}
	_ = c.ops.Settle(farewell)
	return handoff.Open(c).Close(ctx)
}
