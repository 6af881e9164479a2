package mount

import (
	"sync/atomic"
	"syscall"
	"testing"

	"rdmafs/internal/test/nfs4server"
	"rdmafs/internal/test/rig"
	"rdmafs/test/internal/fscases"
	"rdmafs/test/internal/model"
)

func TestVersion4Filesystem(t *testing.T) {
	fscases.Run(t, nfs4server.Serve(t).Over("rdma").With("vers=4.2"), fscases.Locks|fscases.Extras|fscases.OnlyUTF8)
}

// The minor versions share nearly all of their code, so 4.1 gets only the cases that are about state.
func TestVersion41Locks(t *testing.T) {
	fscases.RunLocks(t, nfs4server.Serve(t).Over("tcp").With("vers=4.1"))
}

func TestVersion4Model(t *testing.T) {
	model.Check(t, nfs4server.Serve(t).Over("rdma").With("vers=4.2,rsize=32K,wsize=16K"), 6)
}

// TestVersion4RunsAChangeOnceThoughItsReplyIsLost needs the reply cache: a second CREATE would find the name taken.
func TestVersion4RunsAChangeOnceThoughItsReplyIsLost(t *testing.T) {
	server := nfs4server.Serve(t)
	proxy := rig.NewProxy(t, server.Port)
	m := server.With("vers=4.2,proto=tcp,port=" + proxy.Port).Mount(t)
	var deaf atomic.Bool
	proxy.SetFilter(func(toServer bool, _ []byte) bool {
		deaf.CompareAndSwap(false, !toServer && syscall.Access(server.Dir+"/once", 0) == nil)
		return !deaf.Load()
	})
	made := make(chan error)
	go func() { made <- syscall.Mkdir(m.Path("once"), 0o755) }()
	rig.Eventually(t, "the reply is lost", deaf.Load)
	proxy.SetFilter(nil)
	proxy.Cut()
	rig.Must(t, <-made)
}
