package gss

import (
	"fmt"
	"syscall"
)

// Problem is a kind of failure to authenticate, each with its own fix.
type Problem uint8

// The problems that are told apart.
const (
	Other Problem = iota
	NoLibrary
	NoTicket
	ExpiredTicket
	BadKeytab
	UnknownService
	ClockSkew
	UnreachableKDC
	RefusedByServer
)

// Error says why there is no context, and how to get one. It holds no key or token, and is EACCES.
type Error struct {
	Problem Problem
	text    string
}

func (e *Error) Error() string { return e.text }
func (e *Error) Unwrap() error { return syscall.EACCES }

func failf(problem Problem, format string, args ...any) *Error {
	return &Error{problem, fmt.Sprintf(format, args...)}
}

var errNotAES = failf(Other, "the Kerberos session key is not of an AES type: have the server's principal given AES keys")

// Routine errors (RFC 2744 §3.9.1).
const (
	noCredentials      = 7 << 16
	credentialsExpired = 11 << 16
)

// Minor statuses. MIT numbers the errors of RFC 4120 §7.5.9 from errorBase, and its own after them.
const (
	errorBase        = 0x96c73a00
	serverUnknown    = errorBase + 7
	ticketExpired    = errorBase + 32
	ticketNotYet     = errorBase + 33
	skew             = errorBase + 37
	notInCache       = errorBase + 141
	replySkew        = errorBase + 148
	realmUnknown     = errorBase + 154
	kdcUnreachable   = errorBase + 156
	noCacheFile      = errorBase + 195
	realmUnresolved  = errorBase + 220
	fixClocks        = "synchronise the clocks of this machine, the server and the KDC"
	fixWayToKDC      = "check the network, and the realm's kdc in /etc/krb5.conf"
	routineErrorMask = 0xff << 16
)

// explain must run on the thread that got the status.
func (i *Initiator) explain(status Status) *Error {
	routine, minor, detail := status.Major&routineErrorMask, status.Minor, status.text()
	kinit := "kinit"
	if principal := i.Principal(); principal != "" {
		kinit += " " + principal
	}
	switch {
	case minor == serverUnknown:
		return failf(UnknownService, "the KDC does not know the service nfs/%s (%s): mount the server by the name in its keytab, with addr= if need be", i.host, detail)
	case minor == skew || minor == replySkew || minor == ticketNotYet:
		return failf(ClockSkew, "clock skew makes Kerberos fail (%s): %s", detail, fixClocks)
	case minor == kdcUnreachable || minor == realmUnknown || minor == realmUnresolved:
		return failf(UnreachableKDC, "cannot reach the KDC (%s): %s", detail, fixWayToKDC)
	case i.credentials.Keytab != "":
		return failf(BadKeytab, "the keytab %s gives no ticket (%s): check it with `klist -k`, and principal=", i.credentials.Keytab, detail)
	case minor == ticketExpired || routine == credentialsExpired:
		return i.Expired()
	case routine == noCredentials || minor == noCacheFile || minor == notInCache:
		return failf(NoTicket, "there is no Kerberos ticket (%s): run `%s`, or mount with ccache= or keytab=", detail, kinit)
	default:
		return failf(Other, "Kerberos failed (%s): try `%s` and then `kvno nfs/%s`", detail, kinit, i.host)
	}
}

// Expired returns the error for a ticket that has run out.
func (i *Initiator) Expired() *Error {
	if principal := i.Principal(); principal != "" {
		return failf(ExpiredTicket, "the Kerberos ticket has expired: run `kinit %s`", principal)
	}
	return failf(ExpiredTicket, "the Kerberos ticket has expired: run `kinit`")
}

// Refused returns the error for a server that would not accept a ticket. The status is the server's, and may be zero.
func (i *Initiator) Refused(status Status, how string) *Error {
	switch status.Minor {
	case skew, ticketNotYet:
		return failf(ClockSkew, "clock skew makes %s refuse the Kerberos ticket: %s", i.host, fixClocks)
	case ticketExpired:
		return i.Expired()
	default:
		return failf(RefusedByServer, "%s does not accept the Kerberos ticket (%s): check its clock, that gssproxy or rpc.svcgssd "+
			"runs there, and that its keytab has the current key of nfs/%[1]s; then run `kinit` again", i.host, how)
	}
}
