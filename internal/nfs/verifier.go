package nfs

import "math/rand/v2"

// NewCreateVerifier returns a verifier for an exclusive create, which is never 0.
//
// A server may keep it in the file's times (RFC 1813 §3.3.8), and FreeBSD's takes a word of it for nanoseconds
// as it stands. So each word is below 10^9 in either byte order, which leaves 51 random bits.
func NewCreateVerifier() Verifier { return Verifier(rand.Uint64()&0x1fffff1f_1fffff1f | 1) }
