package tcp

import (
	"bytes"
	"io"
	"testing"

	"rdmafs/internal/rpc"
)

// answering gives a call its own XID back in the place where a reply has it.
type answering struct {
	*bytes.Reader
	reply []byte
}

func (a answering) Write(call []byte) (int, error) {
	if len(a.reply) >= 8 {
		copy(a.reply[4:8], call[4:8])
	}
	return len(call), nil
}

func FuzzTLSProbe(f *testing.F) {
	f.Add([]byte("\x80\x00\x00\x20xid.\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x08STARTTLS\x00\x00\x00\x00hello"))
	f.Add([]byte("\x00\x00\x00\x00"))
	f.Fuzz(func(t *testing.T, input []byte) {
		reply := bytes.Clone(input)
		peer := answering{bytes.NewReader(reply), reply}
		verifier, _ := callNull(peer, rpc.Procedure{}, authTLS)
		rest, _ := io.ReadAll(peer)
		if taken := len(reply) - len(rest); taken > 5*maxNullReply+markSize || len(verifier) > taken {
			t.Errorf("it read %d bytes, and found the verifier %q", taken, verifier)
		}
	})
}
