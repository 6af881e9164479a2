package verbs

import (
	"bytes"
	"errors"
	"net/netip"
	"testing"

	"rdmafs/internal/rdma"
)

func TestSmallBuffersOpenOnlyTheirRegionAndKeepNoOldBytes(t *testing.T) {
	eachDevice(t, func(t *testing.T, host netip.Addr) {
		env := newEnvironment(4 * userLimit) // The server's end takes all that the usual limit lets be kept.
		t.Cleanup(func() { wantNothingCharged(t, env) })
		k := newLink(t, Provider{env}, host)
		if !k.client.device.looseWindows {
			t.Skip("this device does not use them")
		}
		for size, small := range map[int]bool{smallUnit - 4: false, smallUnit: true, 3 * smallUnit: true, 5 * smallUnit: false} {
			into, from := filled(t, size, 0), filled(t, size, 1)
			if must(t, k.fetch(t, into, from)); !bytes.Equal(into.Bytes, from.Bytes) {
				t.Errorf("%d bytes did not arrive", size)
			}
			regions := []rdma.Region{{Memory: into, Access: rdma.RemoteWrite}}
			must(t, k.client.Expose(t.Context(), regions))
			if b := regions[0].Window.(*exposure).small; (b != nil) != small || small && (b.memory.Len() != size || len(b.home.all) != 1) {
				t.Errorf("%d bytes got the buffer %v", size, b)
			}
			if must(t, regions[0].Window.Revoke(size)); bytes.Contains(into.Bytes, []byte{1}) {
				t.Errorf("a false claim of %d bytes showed an earlier call's", size)
			}
		}

		regions := []rdma.Region{{Memory: filled(t, smallUnit, 0), Access: rdma.RemoteWrite}}
		must(t, k.client.Expose(t.Context(), regions))
		must(t, k.ping())
		beyond := rdma.Segment{Key: regions[0].Segment.Key, Offset: regions[0].Segment.Offset + smallUnit, Length: 4}
		if errors.Join(k.server.Write(filled(t, 4, 1), []rdma.Segment{beyond}), k.server.Send(0, header), k.client.await(k.replies)) == nil {
			t.Error("a write past the end was accepted")
		}
		_ = regions[0].Window.Revoke(0) // It may report the fault.
	})
}
