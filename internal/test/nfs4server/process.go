package nfs4server

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"testing"

	"rdmafs/internal/rpc"
	"rdmafs/internal/rpc/fastpath"
	"rdmafs/internal/rpc/service"
	"rdmafs/internal/rpc/tcp"
	"rdmafs/internal/test/rig"
	"rdmafs/rpcrdma"
)

// dirVariable tells a test binary to serve that directory, and run no tests.
const dirVariable = "RDMAFS_TEST_SERVE_VERSION4"

// Serve serves a new directory over TCP and RDMA until the test ends. The package's TestMain must call RunIfAsked.
//
// The server is a process of its own. A test that faults on a mapping of the mount would
// otherwise hold up Go's collector, which would hold up the server that the fault waits for.
func Serve(t testing.TB) *rig.Server {
	t.Helper()
	s := &rig.Server{Dir: rig.PublicDir(t), Process: exec.Command("/proc/self/exe")}
	s.Process.Env, s.Process.Stderr = append(os.Environ(), dirVariable+"="+s.Dir, "GORACE=atexit_sleep_ms=0"), os.Stderr
	lifeline, err := s.Process.StdinPipe()
	rig.Must(t, err)
	ports, err := s.Process.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, s.Process.Start())
	t.Cleanup(func() {
		_ = lifeline.Close()
		rig.Must(t, s.Process.Wait())
	})
	_, err = fmt.Fscanln(ports, &s.Port, &s.RDMAPort)
	rig.Must(t, err)
	s.Export = rig.Export{Source: "127.0.0.1:/", Options: fmt.Sprintf("port=%s,rdmaport=%s", s.Port, s.RDMAPort)}
	return s
}

// RunIfAsked returns unless Serve started this process.
func RunIfAsked() {
	dir := os.Getenv(dirVariable)
	if dir == "" {
		return
	}
	if err := serveUntilInputEnds(dir); err != nil {
		fmt.Fprintln(os.Stderr, "nfs4server:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveUntilInputEnds(dir string) error {
	procedures, _, err := Procedures(dir, 2)
	if err != nil {
		return err
	}
	overTCP, overRDMA, err := listen(anyPort, anyPort, service.New(procedures...))
	if err != nil {
		return err
	}
	fmt.Println(overTCP.Addr().Port(), overRDMA.Addr().Port())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

var anyPort = netip.MustParseAddrPort("127.0.0.1:0")

func listen(forTCP, forRDMA netip.AddrPort, handler rpc.Handler) (*tcp.Listener, *rpcrdma.Listener, error) {
	overTCP, err := tcp.Listen(forTCP, tcp.Config{Handler: handler})
	if err != nil {
		return nil, nil, err
	}
	config := rpcrdma.Config{Provider: "iwarp"}
	fastpath.OptionsOf(&config).Handler = handler
	overRDMA, err := rpcrdma.Listen(forRDMA, config)
	if err != nil {
		return nil, nil, errors.Join(err, overTCP.Close())
	}
	return overTCP, overRDMA, nil
}
