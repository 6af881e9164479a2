// Package sandbox gives the examples and their tests an export to dial.
package sandbox

import (
	"fmt"
	"os"

	"rdmafs/internal/server"
)

// Export is an empty directory that the built-in server serves on loopback.
type Export struct {
	// Source and Options reach it over RDMA.
	Source, Options string
	Dir             string
	server          *server.Server
}

// Start starts the server, or panics.
func Start() *Export {
	dir, err := os.MkdirTemp("", "rdmafs")
	if err != nil {
		panic(err)
	}
	s, err := server.Start(server.Config{Dir: dir})
	if err != nil {
		panic(err)
	}
	options := fmt.Sprintf("vers=3,rdmaport=%d,port=%d,mountport=%[2]d,nolock", s.RDMAAddr().Port(), s.TCPAddr().Port())
	return &Export{Source: "127.0.0.1:/", Options: options, Dir: dir, server: s}
}

// Stop stops the server and removes the directory.
func (e *Export) Stop() {
	_ = e.server.Close()
	_ = os.RemoveAll(e.Dir)
}
