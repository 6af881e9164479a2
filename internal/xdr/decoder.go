package xdr

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrMalformed is wrapped by every error that a Decoder reports.
var ErrMalformed = errors.New("malformed message")

var errTruncated = fmt.Errorf("%w: it ends too early", ErrMalformed)

// Decoder is a cursor over one message. After its first error every method
// returns zero values, so callers check Err once, before they use the results.
type Decoder struct {
	in     []byte
	offset int
	err    error
}

// NewDecoder returns a cursor at the start of b.
func NewDecoder(b []byte) *Decoder { return &Decoder{in: b} }

// Err returns the first error.
func (d *Decoder) Err() error { return d.err }

// Failf records that the message breaks a rule of the caller's protocol.
func (d *Decoder) Failf(format string, args ...any) {
	if d.err == nil {
		d.fail(fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...)))
	}
}

// fail drops the rest of the message, so that reading a number needs only one test and can be inlined.
func (d *Decoder) fail(err error) {
	if d.err == nil {
		d.err, d.in = err, d.in[:d.offset]
	}
}

// Offset returns the number of bytes consumed.
func (d *Decoder) Offset() int { return d.offset }

// Rest returns the bytes not yet consumed, and leaves them so.
func (d *Decoder) Rest() []byte {
	if d.err != nil {
		return nil
	}
	return d.in[d.offset:]
}

// Fixed returns n bytes of opaque data, which alias the message.
func (d *Decoder) Fixed(n int) []byte {
	if d.err != nil {
		return nil
	}
	if left := len(d.in) - d.offset; n < 0 || n > left || Padded(n) > left {
		d.fail(errTruncated)
		return nil
	}
	b := d.in[d.offset : d.offset+n : d.offset+n]
	d.offset += Padded(n)
	return b
}

// Uint32 returns an unsigned integer or an enumeration.
func (d *Decoder) Uint32() uint32 {
	if rest := d.in[d.offset:]; len(rest) >= 4 {
		d.offset += 4
		return binary.BigEndian.Uint32(rest)
	}
	d.fail(errTruncated)
	return 0
}

// Uint64 returns an unsigned hyper integer.
func (d *Decoder) Uint64() uint64 {
	if rest := d.in[d.offset:]; len(rest) >= 8 {
		d.offset += 8
		return binary.BigEndian.Uint64(rest)
	}
	d.fail(errTruncated)
	return 0
}

// Bool returns a boolean, or whether optional data follows.
func (d *Decoder) Bool() bool {
	v := d.Uint32()
	if v > 1 {
		d.Failf("%d is not a boolean", v)
	}
	return v == 1
}

// Length returns a byte or element count of at most limit.
func (d *Decoder) Length(limit int) int {
	n := d.Uint32()
	if int64(n) > int64(limit) {
		d.Failf("a length of %d exceeds the limit of %d", n, limit)
		return 0
	}
	return int(n)
}

// Opaque returns at most limit bytes of variable-length data, which alias the message.
func (d *Decoder) Opaque(limit int) []byte { return d.Fixed(d.Length(limit)) }

// String returns a copy of a string of at most limit bytes.
func (d *Decoder) String(limit int) string { return string(d.Opaque(limit)) }
