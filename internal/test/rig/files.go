package rig

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"
)

// Noise returns bytes that depend on the seed alone.
func Noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// Name returns a file name that nothing has.
func Name() string { return fmt.Sprintf("t%016x", rand.Uint64()) }

// WriteFile replaces a file's contents.
func WriteFile[T string | []byte](t testing.TB, path string, data T) {
	t.Helper()
	Must(t, os.WriteFile(path, []byte(data), 0o644))
}

// Open opens a file until the test ends.
func Open(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

// WriteAt writes all of data.
func WriteAt[T string | []byte](t testing.TB, file *os.File, offset int64, data T) {
	t.Helper()
	_, err := file.WriteAt([]byte(data), offset)
	Must(t, err)
}

// WantFile checks a file's contents.
func WantFile[T string | []byte](t testing.TB, path string, want T) {
	t.Helper()
	got, err := os.ReadFile(path)
	Must(t, err)
	WantBytes(t, got, want)
}

// WantBytes says where got first differs from want.
func WantBytes[T string | []byte](t testing.TB, got []byte, wanted T) {
	t.Helper()
	want := []byte(wanted)
	if bytes.Equal(got, want) {
		return
	}
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	t.Fatalf("got %d bytes, want %d; at %d got %q, want %q", len(got), len(want), at, got[at:min(at+24, len(got))], want[at:min(at+24, len(want))])
}

// WantError checks that err is want.
func WantError(t testing.TB, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

// Want checks that two values are equal.
func Want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// WantText checks that text holds each of the parts.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !bytes.Contains([]byte(text), []byte(part)) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}
