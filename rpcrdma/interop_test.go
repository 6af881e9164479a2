//go:build interop

package rpcrdma_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"net/netip"
	"testing"
	"time"

	"rdmafs/internal/test/rig"
	"rdmafs/rpcrdma"
)

// Each connection's first call races with siw's set-up, which can leave it unread.
func TestInteropNullCallsToLinuxOnFreshConnections(t *testing.T) {
	server := rig.LabRDMA.Addr()
	for xid := range uint32(200) {
		if err := callNull(t.Context(), server, xid+1); err != nil {
			t.Fatalf("connection %d: %v", xid+1, err)
		}
	}
}

// callNull uses nothing but the public API.
func callNull(ctx context.Context, server netip.AddrPort, xid uint32) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	conn, err := rpcrdma.Dial(ctx, server, rpcrdma.Config{Provider: "iwarp"})
	if err != nil {
		return err
	}
	defer conn.Close()

	const rpcVersion, nfsProgram, nfsVersion, reply = 2, 100003, 3, 1
	call, _ := binary.Append(nil, binary.BigEndian, [10]uint32{xid, 0, rpcVersion, nfsProgram, nfsVersion})
	want, _ := binary.Append(nil, binary.BigEndian, [6]uint32{xid, reply})
	response, err := conn.Call(ctx, rpcrdma.Request{Message: rpcrdma.Message{Head: call}, MaxReply: len(want)})
	if err == nil && !bytes.Equal(response.Body, want) {
		return fmt.Errorf("%x is not the reply to NULL", response.Body)
	}
	return err
}
