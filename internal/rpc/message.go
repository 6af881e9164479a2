package rpc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"syscall"

	"rdmafs/internal/xdr"
)

// Program is an RPC program number.
type Program uint32

// Procedure identifies a remote procedure. Name is what statistics and errors call it.
type Procedure struct {
	Program         Program
	Version, Number uint32
	Name            string
}

// Values of RFC 5531 §9.
const (
	ProtocolVersion = 2

	DirectionCall  = 0
	DirectionReply = 1

	ReplyAccepted = 0
	ReplyDenied   = 1

	DeniedVersion = 0
	DeniedAuth    = 1

	// MaxAuthBody bounds a credential or a verifier (RFC 5531 §8.2).
	MaxAuthBody = 400
	// ReplyHeaderSize is the size of a successful reply's header with an empty verifier.
	ReplyHeaderSize = 24
)

// AcceptStatus is the outcome of a call whose credential was accepted.
type AcceptStatus uint32

// The values of accept_stat.
const (
	Success AcceptStatus = iota
	ProgramUnavailable
	ProgramMismatch
	ProcedureUnavailable
	GarbageArguments
	SystemError
)

// AuthStatus says why a credential was refused.
type AuthStatus uint32

// The values of auth_stat.
const (
	AuthBadCredential AuthStatus = iota + 1
	AuthRejectedCredential
	AuthBadVerifier
	AuthRejectedVerifier
	AuthTooWeak
)

// Peek returns the XID and the direction of a message.
func Peek(message []byte) (xid XID, isCall, ok bool) {
	if len(message) < 2*xdr.Unit {
		return 0, false, false
	}
	direction := binary.BigEndian.Uint32(message[xdr.Unit:])
	return XID(binary.BigEndian.Uint32(message)), direction == DirectionCall, direction <= DirectionReply
}

// RejectedError is a call that the server understood but did not run.
type RejectedError struct {
	Status AcceptStatus
	// Low and High are the versions on offer, for ProgramMismatch.
	Low, High uint32
}

// Unserved reports whether err says that the server does not have, or cannot read, what was called.
func Unserved(err error) bool {
	rejection, rejected := errors.AsType[*RejectedError](err)
	return rejected && rejection.Status != SystemError
}

func (e *RejectedError) Error() string {
	switch e.Status {
	case ProgramUnavailable:
		return "the server does not run this RPC program on this port"
	case ProgramMismatch:
		return fmt.Sprintf("the server has only versions %d to %d of this RPC program", e.Low, e.High)
	case ProcedureUnavailable:
		return "the server does not have this procedure"
	case GarbageArguments:
		return "the server could not decode the arguments"
	case SystemError:
		return "the server failed internally"
	default:
		return fmt.Sprintf("the server rejected the call with status %d", e.Status)
	}
}

// AuthError is a refused credential. It is EACCES.
type AuthError struct{ Status AuthStatus }

func (e *AuthError) Error() string {
	switch e.Status {
	case AuthBadCredential, AuthRejectedCredential:
		return "the server refused the credential"
	case AuthBadVerifier, AuthRejectedVerifier:
		return "the server refused the credential's verifier"
	case AuthTooWeak:
		return "the server demands a stronger security flavor or a privileged source port"
	default:
		return fmt.Sprintf("the server refused the credential with status %d", e.Status)
	}
}

func (e *AuthError) Unwrap() error { return syscall.EACCES }

// decodeReplyHeader leaves d at the results, or says why there are none.
func decodeReplyHeader(d *xdr.Decoder) (verifier Auth, err error) {
	d.Uint32() // The transport has matched the XID.
	if direction := d.Uint32(); direction != DirectionReply {
		d.Failf("direction %d in a reply", direction)
	}
	switch status := d.Uint32(); status {
	case ReplyAccepted:
		verifier = DecodeAuth(d)
		err = decodeAcceptance(d)
	case ReplyDenied:
		err = decodeDenial(d)
	default:
		d.Failf("reply status %d", status)
	}
	if d.Err() != nil {
		return Auth{}, d.Err()
	}
	return verifier, err
}

func decodeAcceptance(d *xdr.Decoder) error {
	switch status := AcceptStatus(d.Uint32()); status {
	case Success:
		return nil
	case ProgramMismatch:
		return &RejectedError{Status: status, Low: d.Uint32(), High: d.Uint32()}
	default:
		return &RejectedError{Status: status}
	}
}

func decodeDenial(d *xdr.Decoder) error {
	if d.Uint32() == DeniedAuth {
		return &AuthError{Status: AuthStatus(d.Uint32())}
	}
	return fmt.Errorf("the server speaks only versions %d to %d of ONC RPC", d.Uint32(), d.Uint32())
}

// ResultsOffset returns where the results start in the first bytes of a successful reply.
func ResultsOffset(reply []byte) (offset int, ok bool) {
	d := xdr.NewDecoder(reply)
	_, err := decodeReplyHeader(d)
	return d.Offset(), err == nil
}
