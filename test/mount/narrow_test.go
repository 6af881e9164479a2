package mount

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"rdmafs/internal/test/rig"
)

// lister prints how many entries it finds, and how many of their offsets a 32-bit C library would refuse.
const lister = `package main

import "syscall"

func main() {
	dir, _ := syscall.Open(".", 0, 0)
	buffer, entries, refused := make([]byte, 1024), 0, 0
	for n, _ := syscall.Getdents(dir, buffer); n > 0; n, _ = syscall.Getdents(dir, buffer) {
		for e := buffer[:n]; len(e) > 0; e = e[int(e[16])|int(e[17])<<8:] {
			if entries++; e[11]&0x80|e[12]|e[13]|e[14]|e[15] != 0 {
				refused++
			}
		}
	}
	println(entries, refused)
}`

func TestListingByA32BitProgram(t *testing.T) {
	if runtime.GOARCH != "amd64" {
		t.Skip("only amd64 is sure to run 32-bit programs")
	}
	tools, server := t.TempDir(), rig.Serve(t)
	rig.WriteFile(t, filepath.Join(tools, "list.go"), lister)
	rig.Shell(t, tools, "GOARCH=386 go build list.go")
	rig.Shell(t, server.Dir, "touch $(seq 300)")
	said := rig.Exec(t, "sh", "-c", fmt.Sprintf("cd %s; %s/list", server.Mount(t).Dir, tools))
	rig.Want(t, "the entries, and those out of reach", said.Stderr, "302 0\n")
}
