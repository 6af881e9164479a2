package memlock

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"testing/synctest"

	"rdmafs/internal/rdma"
)

const mebibyte = 1 << 20

// start begins an Acquire and lets it get as far as it can.
func start(ctx context.Context, b *Share, bytes int, wait Wait) chan error {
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

func holding(t *testing.T, mebibytes int) *Share {
	b := New(8 * mebibyte).NewShare()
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
		if b.budget.InUse() != 8*mebibyte {
			t.Errorf("%d bytes in use", b.budget.InUse())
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

func TestDevicesGetEqualPartsAndDoNotHoldEachOtherUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first := holding(t, 3)
		second := first.budget.NewShare()
		large, small := start(t.Context(), first, 2*mebibyte, Wait{}), start(t.Context(), first, 4096, Wait{})
		for range 3 {
			wantFinished(t, start(t.Context(), second, mebibyte, Wait{Began: func() { t.Error("waited") }}), true)
		}
		wantFinished(t, large, false)
		wantFinished(t, small, false)
		second.Close()
		wantFinished(t, large, true)
		second.Release(3 * mebibyte)
		wantFinished(t, small, true)
	})
}

func TestASilentPeerLeavesRoomForTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		device, address := holding(t, 0), netip.AddrPortFrom(netip.IPv6Loopback(), 1)
		silent, again := device.Peer(address), device.Peer(address)
		other := device.Peer(netip.AddrPortFrom(netip.IPv6Loopback(), 2))
		again.Close()
		for range 6 {
			wantFinished(t, start(t.Context(), silent, mebibyte, Wait{}), true)
		}
		more := start(t.Context(), device.Peer(address), mebibyte, Wait{})
		for range 3 {
			wantFinished(t, start(t.Context(), other, mebibyte, Wait{}), true)
			other.Release(mebibyte)
		}
		wantFinished(t, more, false)
		other.Close()
		wantFinished(t, more, true)
		if device.held != 7*mebibyte {
			t.Errorf("the device holds %d bytes", device.held)
		}
	})
}

func TestADevicesOnlyTransferMayExceedItsPart(t *testing.T) {
	b := New(8 * mebibyte)
	for range 15 {
		b.NewShare()
	}
	if err := b.NewShare().Acquire(t.Context(), b.MaxTransfer(), Wait{Began: func() { t.Fatal("waited") }}); err != nil {
		t.Fatal(err)
	}
}

func TestLongTermMemoryLeavesRoomForATransfer(t *testing.T) {
	b := New(8 * mebibyte)
	share := b.NewShare()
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
	if err := share.Acquire(t.Context(), b.MaxTransfer(), Wait{Began: func() { t.Fatal("waited") }}); err != nil {
		t.Fatal(err)
	}
	if err := share.Acquire(t.Context(), 2*b.MaxTransfer(), Wait{}); !errors.Is(err, rdma.ErrLockedMemory) {
		t.Errorf("an impossible transfer: got %v", err)
	}
	share.Release(b.MaxTransfer())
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
