package nfs4server

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"math"
	"net"
	"sync"
	"testing"
	"time"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/rpc"
	"rdmafs/internal/test/rig"
	"rdmafs/internal/xdr"
)

const (
	lastFragment = 1 << 31
	// callbackLimit is far longer than any client takes.
	callbackLimit = time.Minute
)

// link is a TCP connection that carries calls both ways, which those of package tcp's listener do not.
type link struct {
	conn    net.Conn
	writing sync.Mutex
	replies chan []byte
}

type linkKey struct{}

// listenWithCallbacks serves until the test ends, and returns its port. A call's context has its *link.
func listenWithCallbacks(t testing.TB, handler rpc.Handler) int {
	listener, err := net.Listen("tcp", anyPort.String())
	rig.Must(t, err)
	life, end := context.WithCancel(context.Background())
	var running sync.WaitGroup
	t.Cleanup(func() {
		end()
		_ = listener.Close()
		running.Wait()
	})
	running.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			context.AfterFunc(life, func() { _ = conn.Close() })
			running.Go(func() { (&link{conn: conn, replies: make(chan []byte, 1)}).serve(life, handler) })
		}
	})
	return listener.Addr().(*net.TCPAddr).Port
}

func (l *link) serve(ctx context.Context, handler rpc.Handler) {
	defer l.conn.Close()
	ctx = context.WithValue(ctx, linkKey{}, l)
	for {
		var message bytes.Buffer
		for marker := uint32(0); marker < lastFragment; {
			if binary.Read(l.conn, binary.BigEndian, &marker) != nil {
				return
			}
			if _, err := io.CopyN(&message, l.conn, int64(marker%lastFragment)); err != nil {
				return
			}
		}
		if _, isCall, _ := rpc.Peek(message.Bytes()); !isCall {
			l.replies <- message.Bytes()
			continue
		}
		reply := handler.Handle(ctx, rpc.Peer{Protocol: "tcp"}, message.Bytes())
		l.send(bytes.Join(new(reply.Parts())[:], nil))
		reply.Payload.Release()
	}
}

func (l *link) send(message []byte) {
	l.writing.Lock()
	defer l.writing.Unlock()
	_, _ = l.conn.Write(append(binary.BigEndian.AppendUint32(nil, lastFragment|uint32(len(message))), message...)) // The reader notices a failure.
}

// backChannel is a session's. Its one slot is for one test goroutine.
type backChannel struct {
	link           *link
	session        [16]byte
	program, minor uint32
	sequence       uint32
}

func (b *backChannel) call(t testing.TB, op v4.NfsCbArgop4) v4.Nfsstat4 {
	t.Helper()
	b.sequence++
	var call bytes.Buffer
	const version, compound, noAuth uint32 = 1, 1, 0
	var credential xdr.Encoder
	(&rpc.Identity{}).EncodeSys(&credential, "")
	put(&call, b.sequence, uint32(rpc.DirectionCall), uint32(rpc.ProtocolVersion), b.program, version, compound, uint32(rpc.AuthSys), string(credential.Bytes()), noAuth, "")
	put(&call, &v4.CbCompound4args{Minorversion: b.minor, Argarray: []v4.NfsCbArgop4{
		&v4.NfsCbArgop4_OP_CB_SEQUENCE{Opcbsequence: v4.CbSequence4args{CsaSessionid: b.session, CsaSequenceid: b.sequence}}, op,
	}})
	b.link.send(call.Bytes())
	select {
	case reply := <-b.link.replies:
		const header = 6 * xdr.Unit
		var results v4.CbCompound4res
		_, err := results.ReadFrom(bytes.NewReader(reply[header:]))
		rig.Must(t, err)
		return results.Status
	case <-time.After(callbackLimit):
		t.Fatal("the client does not answer a callback")
		return 0
	}
}

// Recall asks for each layout back, and returns how many of them clients said they held.
func (c *Cluster) Recall(t testing.TB, changed bool) (held int) {
	t.Helper()
	var layouts []*state
	c.with(func() { layouts = c.server.layouts() })
	for _, layout := range layouts {
		recall := v4.LayoutrecallFile4{LorFh: []byte(layout.file), LorLength: math.MaxUint64}
		c.with(func() { layout.recalled, recall.LorStateid = true, layout.advance() })
		switch status := layout.client.back.call(t, c.recall(changed, &v4.Layoutrecall4_LAYOUTRECALL4_FILE{LorLayout: recall})); status {
		case v4.NFS4_OK, v4.NFS4ERR_DELAY:
			held++
		case v4.NFS4ERR_NOMATCHING_LAYOUT:
			c.with(func() { c.server.drop(layout) })
		default:
			t.Errorf("a recall was answered with status %d", status)
		}
	}
	return held
}

func (c *Cluster) recall(changed bool, scope v4.Layoutrecall4) v4.NfsCbArgop4 {
	return &v4.NfsCbArgop4_OP_CB_LAYOUTRECALL{Opcblayoutrecall: v4.CbLayoutrecall4args{
		CloraType: c.layoutType(), CloraIomode: v4.LAYOUTIOMODE4_ANY, CloraChanged: changed, CloraRecall: scope,
	}}
}

// RecallAll asks each client for all its layouts at once.
func (c *Cluster) RecallAll(t testing.TB) {
	t.Helper()
	c.tellAll(t, c.recall(false, &v4.Layoutrecall4_LAYOUTRECALL4_ALL{}), v4.NFS4_OK)
}

// RecallAnotherFilesystem recalls the layouts of one that is not the export's, and wants this answer.
func (c *Cluster) RecallAnotherFilesystem(t testing.TB, want v4.Nfsstat4) {
	t.Helper()
	c.tellAll(t, c.recall(false, &v4.Layoutrecall4_LAYOUTRECALL4_FSID{LorFsid: v4.Fsid4{Minor: math.MaxUint64}}), want)
}

// AnnounceChange tells each client that a data server has other addresses.
func (c *Cluster) AnnounceChange(t testing.TB, d *DataServer) {
	t.Helper()
	change := v4.NotifyDeviceidChange4{NdcLayouttype: c.layoutType()}
	if !c.Files {
		change.NdcDeviceid = *d.deviceID()
	}
	var value bytes.Buffer
	put(&value, &change)
	c.tellAll(t, &v4.NfsCbArgop4_OP_CB_NOTIFY_DEVICEID{OpcbnotifyDeviceid: v4.CbNotifyDeviceid4args{
		CndaChanges: []v4.Notify4{{NotifyMask: bitmap{}.with(int(v4.NOTIFY_DEVICEID4_CHANGE)), NotifyVals: value.Bytes()}},
	}}, v4.NFS4_OK)
}

func (c *Cluster) tellAll(t testing.TB, op v4.NfsCbArgop4, want v4.Nfsstat4) {
	t.Helper()
	var channels []*backChannel
	c.with(func() {
		for _, known := range c.server.clients {
			channels = append(channels, known.back)
		}
	})
	for _, back := range channels {
		rig.Want(t, "the status of the callback", back.call(t, op), want)
	}
}
