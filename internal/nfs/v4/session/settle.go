package session

import (
	"rdmafs/internal/nfs"
	"rdmafs/internal/nfs/v4/wire"
	"rdmafs/internal/rpc"
)

// settle makes a slot usable again, and finds out for the late function what became of the compound.
func (x *exchange) settle() {
	ran, err := x.probe()
	switch {
	case err != nil:
		x.gen.finish(needSession)
		x.conclude(ErrOutcomeUnknown)
	case !ran:
		x.conclude(rpc.ErrUnsent)
	case x.late == nil:
		x.conclude(nil)
	default:
		x.conclude(x.replay())
	}
}

// probe sends a lone SEQUENCE with the compound's sequence id. If the server takes that for a retry, the compound ran.
// If not, the id is now used up and the compound can never run. Sending the compound itself again instead could make it
// take effect long after it was reported as failed.
func (x *exchange) probe() (ran bool, err error) {
	lone := wire.New(wire.OpSequence, nil)
	lone.Sequence(x.ticket.SlotUse, x.ticket.highest)
	call := x.call(lone)
	call.MaxResults = max(call.MaxResults, maxCachedReply+wrapping) // The answer may be the compound's.
	err = x.callUntilAnswered(call, func(reply *rpc.Reply) (verdict, error) {
		defer reply.Release()
		head, status, err := x.readSequence(reply)
		switch {
		case err != nil:
			return answered, err
		case status == nfs.ErrDelay:
			return busy, nil
		case status == nfs.OK, status == nfs.ErrFalseRetry, status == nfs.ErrRetryUncached:
			x.spent, ran = true, status != nfs.OK || head.Left > 0 || head.Status != nfs.OK
			return answered, nil
		default:
			return answered, status
		}
	})
	return ran, err
}

// replay fetches the reply that the server kept.
func (x *exchange) replay() error {
	var outcome error
	err := x.callUntilAnswered(x.call(x.compound), func(reply *rpc.Reply) (v verdict, err error) {
		if v, outcome = x.read(reply, true); v == unsettled {
			return answered, outcome
		}
		return v, nil
	})
	if err != nil {
		return ErrOutcomeUnknown
	}
	return outcome
}

// callUntilAnswered repeats a call in the background for as long as the server is silent or busy with it.
func (x *exchange) callUntilAnswered(call *rpc.Call, read func(*rpc.Reply) (verdict, error)) error {
	s := x.gen.session
	var backoff nfs.Backoff
	for s.life.Err() == nil {
		reply, err := s.conn.Call(s.life, call)
		switch {
		case err == nil:
			if v, err := read(reply); v != busy {
				return err
			}
		case TimedOut(err):
			s.failWaiters(err)
		default:
			return err
		}
		_ = backoff.Wait(s.life)
	}
	return rpc.ErrClosed
}
