package memlock

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"rdmafs/internal/rdma"
)

const mebibyte = 1 << 20

// start begins an Acquire and lets it get as far as it can.
func start(ctx context.Context, b *Budget, bytes int, wait Wait) chan error {
	result := make(chan error, 1)
	go func() { result <- b.Acquire(ctx, bytes, wait) }()
	synctest.Wait()
	return result
}

func wantFinished(t *testing.T, result chan error, want bool) {
	t.Helper()
	synctest.Wait()
	if got := len(result) > 0; got != want {
		t.Fatalf("finished = %v, want %v", got, want)
	}
}

func holding(t *testing.T, mebibytes int) *Budget {
	b := New(8 * mebibyte)
	for range mebibytes {
		if err := b.Acquire(t.Context(), mebibyte, Wait{}); err != nil {
			t.Fatal(err)
		}
	}
	return b
}

func TestWaitersAreServedInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, began := holding(t, 7), make(chan struct{}, 2)
		wait := Wait{Began: func() { began <- struct{}{} }}
		large, small := start(t.Context(), b, 2*mebibyte, wait), start(t.Context(), b, 4096, wait)
		wantFinished(t, small, false)
		b.Release(mebibyte)
		wantFinished(t, large, true)
		wantFinished(t, small, false)
		b.Release(mebibyte)
		wantFinished(t, small, true)
		if len(began) != 2 {
			t.Errorf("%d waits were reported, want 2", len(began))
		}
	})
}

func TestGivingUpUnblocksTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, stop := holding(t, 7), make(chan struct{})
		ctx, cancel := context.WithCancel(t.Context())
		cancelled, stopped := start(ctx, b, 2*mebibyte, Wait{}), start(t.Context(), b, 2*mebibyte, Wait{Stop: stop})
		small := start(t.Context(), b, mebibyte, Wait{})
		cancel()
		close(stop)
		if a, b, c := <-cancelled, <-stopped, <-small; !errors.Is(a, context.Canceled) || !errors.Is(b, ErrStopped) || c != nil {
			t.Errorf("got %v, %v and %v", a, b, c)
		}
		if b.InUse() != 8*mebibyte {
			t.Errorf("%d bytes in use", b.InUse())
		}
	})
}

func TestRefusalSlowsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := holding(t, 2)
		if !b.Refused(mebibyte) {
			t.Fatal("another transfer holds memory")
		}
		again := start(t.Context(), b, mebibyte, Wait{})
		wantFinished(t, again, false)
		b.Release(mebibyte)
		wantFinished(t, again, true)
		if b.Refused(mebibyte) {
			t.Fatal("no other transfer holds memory")
		}

		for range 1024 {
			wantFinished(t, start(t.Context(), b, mebibyte, Wait{}), true)
			b.Release(mebibyte)
		}
		for range 3 {
			wantFinished(t, start(t.Context(), b, mebibyte, Wait{}), true)
		}
	})
}

func TestLongTermMemoryLeavesRoomForATransfer(t *testing.T) {
	b := New(8 * mebibyte)
	var held []Reservation
	for {
		r, err := b.Reserve(t.Context(), func(allowance int) int { return max(allowance, 4096) }, Wait{})
		if errors.Is(err, rdma.ErrLockedMemory) {
			break
		}
		held = append(held, r)
	}
	if len(held) < Connections || b.Keep(4096) {
		t.Errorf("%d connections, or room for a cache", len(held))
	}
	if err := b.Acquire(t.Context(), b.MaxTransfer(), Wait{Began: func() { t.Fatal("waited") }}); err != nil {
		t.Fatal(err)
	}
	if err := b.Acquire(t.Context(), 2*b.MaxTransfer(), Wait{}); !errors.Is(err, rdma.ErrLockedMemory) {
		t.Errorf("an impossible transfer: got %v", err)
	}
	b.Release(b.MaxTransfer())
	for _, r := range held {
		r.Release()
	}
	if b.used != 0 || b.longTerm != 0 || b.bonus != 0 {
		t.Errorf("left over: %+v", b)
	}
}

func TestSlabsAreKeptOnlyUnderAnAmpleLimit(t *testing.T) {
	for limit, want := range map[int]int{8 * mebibyte: 0, 32 * mebibyte: 0, 64 * mebibyte: 6, 1024 * mebibyte: 96} {
		b, slabs := New(limit), 0
		for b.Keep(4 * mebibyte) {
			slabs++
		}
		if slabs != want {
			t.Errorf("limit %d: %d slabs, want %d", limit, slabs, want)
		}
	}
}
