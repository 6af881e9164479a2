package gss

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"sync/atomic"
)

// ErrBadToken is a token that is malformed, has been changed, or is not the peer's.
var ErrBadToken = errors.New("the Kerberos checksum does not match")

// The layout of tokens (RFC 4121 §4.2).
const (
	headerSize = 16
	// SealOffset is where the message starts in the buffer that Seal is given.
	SealOffset = headerSize + block
	// MaxMIC bounds what AppendMIC appends.
	MaxMIC = headerSize + 24

	sentByAcceptor, sealed, acceptorSubkey = 1, 2, 4
	// Each side's key usage for signing follows its usage for sealing (RFC 4121 §2).
	acceptorSeal, initiatorSeal = 22, 24
)

// Key is what a handshake has agreed on.
type Key struct {
	Type  EncryptionType
	Value []byte
	// AcceptorSubkey says that the server chose the key, and Acceptor that this side is the server.
	AcceptorSubkey, Acceptor bool
	Sequence                 uint64
}

// Context protects messages to one peer, and checks those from it. It may be used concurrently.
type Context struct {
	own, peer direction
	sequence  atomic.Uint64
}

type direction struct {
	flags  byte
	signer *checksummer
	sealer sealer
}

// NewContext derives a context's keys, and keeps no reference to key.
func NewContext(key Key) (*Context, error) {
	p, known := profiles[key.Type]
	if !known || len(key.Value) != p.keySize {
		return nil, errNotAES
	}
	side := func(usage uint32, flags byte) direction {
		if key.AcceptorSubkey {
			flags |= acceptorSubkey
		}
		return direction{flags, p.checksummer(p.derive(key.Value, usage+1, forChecksum)), p.sealer(key.Value, usage)}
	}
	c := &Context{own: side(initiatorSeal, 0), peer: side(acceptorSeal, sentByAcceptor)}
	if key.Acceptor {
		c.own, c.peer = c.peer, c.own
	}
	c.sequence.Store(key.Sequence)
	return c, nil
}

func (d *direction) micPrefix() [8]byte  { return [8]byte{4, 4, d.flags, 0xff, 0xff, 0xff, 0xff, 0xff} }
func (d *direction) wrapPrefix() [8]byte { return [8]byte{5, 4, d.flags | sealed, 0xff} }

func (c *Context) appendHeader(out []byte, prefix [8]byte) []byte {
	return binary.BigEndian.AppendUint64(append(out, prefix[:]...), c.sequence.Add(1)-1)
}

// fromPeer reports whether a token starts as expected. Flags that are not defined are ignored (RFC 4121 §4.2.2).
func fromPeer(token []byte, prefix [8]byte) bool {
	const defined = sentByAcceptor | sealed | acceptorSubkey
	return len(token) >= headerSize && [4]byte{token[0], token[1], token[2] & defined, token[3]} == [4]byte(prefix[:])
}

// MICSize returns the size of a signature, which is a multiple of four.
func (c *Context) MICSize() int { return headerSize + c.own.signer.size }

// AppendMIC appends the signature of a message that is given in parts.
func (c *Context) AppendMIC(out []byte, message ...[]byte) []byte {
	out = c.appendHeader(out, c.own.micPrefix())
	return c.own.signer.appendSum(out, message, out[len(out)-headerSize:])
}

// VerifyMIC checks the peer's signature of a message.
func (c *Context) VerifyMIC(token, message []byte) error {
	if !fromPeer(token, c.peer.micPrefix()) || !c.peer.signer.matches(token[headerSize:], [][]byte{message}, token[:headerSize]) {
		return ErrBadToken
	}
	return nil
}

// SealedSize returns the size of the token for a message of n bytes.
func (c *Context) SealedSize(n int) int { return SealOffset + n + headerSize + c.own.signer.size }

// Seal encrypts in place. token has SealedSize bytes, and the message at SealOffset.
func (c *Context) Seal(token []byte) {
	header := c.appendHeader(token[:0], c.own.wrapPrefix())
	_, _ = rand.Read(token[headerSize:SealOffset]) // It cannot fail.
	copy(token[len(token)-c.own.signer.size-headerSize:], header)
	c.own.sealer.seal(token[headerSize:])
}

// Unseal decrypts the peer's token in place, and returns the part of it that is the message.
func (c *Context) Unseal(token []byte) ([]byte, error) {
	if !fromPeer(token, c.peer.wrapPrefix()) || len(token) == headerSize {
		return nil, ErrBadToken
	}
	header, body := token[:headerSize], token[headerSize:]
	filler := int(binary.BigEndian.Uint16(header[4:]))
	if rotation := int(binary.BigEndian.Uint16(header[6:])) % len(body); rotation != 0 { // RFC 4121 §4.2.5.
		moved := slices.Clone(body[:rotation])
		copy(body[copy(body, body[rotation:]):], moved)
	}
	clear(header[6:8]) // The encrypted copy of the header has no rotation.
	plain, authentic := c.peer.sealer.open(body)
	if !authentic || len(plain) < filler+headerSize || !bytes.Equal(plain[len(plain)-headerSize:], header) {
		return nil, ErrBadToken
	}
	return plain[:len(plain)-headerSize-filler], nil
}
