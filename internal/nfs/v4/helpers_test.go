package nfs4_test

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"

	"rdmafs/internal/nfs"
)

const readWrite = nfs.OpenRead | nfs.OpenWrite

var wholeFile = nfs.Range{Last: nfs.ToEnd}

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func equal[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}

func open(t *testing.T, ops nfs.Ops, handle nfs.Handle, mode nfs.OpenMode) nfs.File {
	t.Helper()
	opened, err := ops.Open(t.Context(), nil, handle, mode)
	must(t, err)
	return opened.File
}
