package wire

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	v4 "github.com/buildbarn/go-xdr/pkg/protocols/nfsv4"

	"rdmafs/internal/nfs"
	"rdmafs/internal/xdr"
)

// recorder admits slot 0, and notes what it is asked.
type recorder struct{ asked string }

func (r *recorder) Admit(use SlotUse) nfs.Status {
	if use.Slot != 0 {
		return nfs.ErrBadSlot
	}
	return nfs.OK
}

func (r *recorder) Recall(id StateID, file nfs.Handle) {
	r.asked += fmt.Sprintf("recall %d %s;", id[0], file)
}
func (r *recorder) RecallAny(keep int)       { r.asked += fmt.Sprintf("keep %d;", keep) }
func (r *recorder) RecallSlot(target uint32) { r.asked += fmt.Sprintf("slot %d;", target) }
func (r *recorder) RefreshLayouts()          { r.asked += "refresh;" }

func (r *recorder) RecallLayout(recall LayoutRecall) nfs.Status {
	r.asked += fmt.Sprintf("layout %d %v %s %d %d;", recall.Scope, recall.Changed, recall.File, recall.ID.Sequence, recall.FSID.Minor)
	if recall.Scope == AllFiles {
		return nfs.ErrNoMatchingLayout
	}
	return nfs.OK
}

func layoutRecall(scope v4.Layoutrecall4) v4.NfsCbArgop4 {
	return &v4.NfsCbArgop4_OP_CB_LAYOUTRECALL{Opcblayoutrecall: v4.CbLayoutrecall4args{CloraChanged: true, CloraRecall: scope}}
}

var (
	fileRecall = layoutRecall(&v4.Layoutrecall4_LAYOUTRECALL4_FILE{
		LorLayout: v4.LayoutrecallFile4{LorFh: []byte("file"), LorStateid: v4.Stateid4{Seqid: 9, Other: [12]byte{5}}},
	})
	deviceChange = &v4.NfsCbArgop4_OP_CB_NOTIFY_DEVICEID{OpcbnotifyDeviceid: v4.CbNotifyDeviceid4args{CndaChanges: make([]v4.Notify4, 2)}}
	sequence     = &v4.NfsCbArgop4_OP_CB_SEQUENCE{Opcbsequence: v4.CbSequence4args{
		CsaSequenceid: 7, CsaReferringCallLists: []v4.ReferringCallList4{{RclReferringCalls: make([]v4.ReferringCall4, 2)}},
	}}
	recall = &v4.NfsCbArgop4_OP_CB_RECALL{Opcbrecall: v4.CbRecall4args{Stateid: v4.Stateid4{Other: [12]byte{5}}, Fh: []byte("file")}}
)

func callback(ops ...v4.NfsCbArgop4) []byte {
	return pack(&v4.CbCompound4args{Tag: "tag", Minorversion: 1, Argarray: ops})
}

func recallAny(mask uint32) v4.NfsCbArgop4 {
	return &v4.NfsCbArgop4_OP_CB_RECALL_ANY{OpcbrecallAny: v4.CbRecallAny4args{CraaObjectsToKeep: 3, CraaTypeMask: []uint32{mask}}}
}

func TestCallbacks(t *testing.T) {
	whole := callback(sequence, recall)
	for _, c := range []struct {
		call    []byte
		status  v4.Nfsstat4
		results int
		asked   string
	}{
		{callback(sequence, recall, recallAny(1), recallAny(2), &v4.NfsCbArgop4_OP_CB_RECALL_SLOT{}), v4.NFS4_OK, 5, "recall 5 file;keep 3;slot 0;"},
		{callback(sequence, fileRecall, deviceChange, recallAny(1<<17)), v4.NFS4_OK, 4, "layout 1 true file 9 0;refresh;refresh;"},
		{callback(sequence, layoutRecall(&v4.Layoutrecall4_LAYOUTRECALL4_FSID{LorFsid: v4.Fsid4{Minor: 4}})), v4.NFS4_OK, 2, "layout 2 true  0 4;"},
		{callback(sequence, layoutRecall(&v4.Layoutrecall4_LAYOUTRECALL4_ALL{})), v4.NFS4ERR_NOMATCHING_LAYOUT, 2, "layout 3 true  0 0;"},
		{callback(recall), v4.NFS4ERR_OP_NOT_IN_SESSION, 1, ""},
		{callback(sequence, sequence), v4.NFS4ERR_SEQUENCE_POS, 2, ""},
		{callback(&v4.NfsCbArgop4_OP_CB_SEQUENCE{Opcbsequence: v4.CbSequence4args{CsaSlotid: 1}}, recall), v4.NFS4ERR_BADSLOT, 1, ""},
		{callback(sequence, &v4.NfsCbArgop4_OP_CB_NOTIFY_LOCK{}, recall), v4.NFS4ERR_NOTSUPP, 2, ""},
		{callback(sequence, &v4.NfsCbArgop4_OP_CB_ILLEGAL{}), v4.NFS4ERR_OP_ILLEGAL, 2, ""},
		{callback(slices.Repeat([]v4.NfsCbArgop4{recall}, MaxOps+1)...), v4.NFS4ERR_TOO_MANY_OPS, 0, ""},
		{whole[:len(whole)-4], v4.NFS4ERR_BADXDR, 2, ""},
		{pack(&v4.CbCompound4args{Tag: "tag"}), v4.NFS4ERR_MINOR_VERS_MISMATCH, 0, ""},
	} {
		var target recorder
		var e xdr.Encoder
		equal(t, ServeCallback(xdr.NewDecoder(c.call), &e, &target), nil)
		var reply v4.CbCompound4res
		n, err := reply.ReadFrom(bytes.NewReader(e.Bytes()))
		equal(t, []any{reply.Status, reply.Tag, len(reply.Resarray), target.asked, int(n), err}, []any{c.status, "tag", c.results, c.asked, e.Len(), nil})
	}
}

func FuzzCallback(f *testing.F) {
	f.Add(callback(sequence, recall, recallAny(1), fileRecall, deviceChange))
	f.Fuzz(func(t *testing.T, call []byte) {
		const smallestInline = 1024 - 28 - 24
		var e xdr.Encoder
		if err := ServeCallback(xdr.NewDecoder(call), &e, &recorder{}); err == nil && e.Len() > smallestInline {
			t.Errorf("a reply of %d bytes", e.Len())
		}
	})
}
