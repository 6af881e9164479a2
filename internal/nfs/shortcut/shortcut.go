// Package shortcut remembers which of our ways of saving a call a server has refused.
//
// Most servers have been tested with Linux's client alone. So wherever this client asks for something that Linux's does not,
// a plain way stands behind it. A server that lacks the short cut or gets it wrong then costs one failed try.
package shortcut

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/sirupsen/logrus"

	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

// Shortcut is one of them, on one server.
type Shortcut struct {
	what    string
	log     *logrus.Logger
	givenUp atomic.Bool
}

// New returns a short cut that is in use. what completes "the server does not take". A nil log discards.
func New(what string, log *logrus.Logger) *Shortcut { return &Shortcut{what: what, log: log} }

// InUse reports whether it has not been given up.
func (s *Shortcut) InUse() bool { return !s.givenUp.Load() }

// GiveUp ends its use, and says so the first time.
func (s *Shortcut) GiveUp(cause error) {
	if !s.givenUp.Swap(true) && s.log != nil {
		s.log.Infof("the server does not take %s, so this mount goes without: %v", s.what, cause)
	}
}

// NoteFailure gives it up if the error of a try blames the call itself, and not the file, the user or the moment.
func (s *Shortcut) NoteFailure(err error) {
	if status, _ := errors.AsType[nfs.Status](err); slices.Contains(ofTheCall, status) || errors.Is(err, xdr.ErrMalformed) {
		s.GiveUp(err)
	}
}

// ofTheCall are the statuses by which servers turn down what they did not expect.
var ofTheCall = []nfs.Status{
	nfs.ErrNotSupported, nfs.ErrOpIllegal, nfs.ErrAttrNotSupported, nfs.ErrUnionNotSupported, nfs.ErrInval, nfs.ErrBadXDR, nfs.ErrServerFault,
	nfs.ErrBadStateID, nfs.ErrOldStateID, nfs.ErrStaleStateID, nfs.ErrOpenMode, nfs.ErrNoFileHandle,
	nfs.ErrResource, nfs.ErrTooManyOps, nfs.ErrRequestTooBig, nfs.ErrReplyTooBig, nfs.ErrReplyTooBigToCache,
}
