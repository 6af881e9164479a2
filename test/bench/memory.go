package main

import (
	"fmt"

	"golang.org/x/sys/unix"
)

const mostWarmed = 1024 * mebibyte

// warmMemory touches as much free memory as a stream takes on the client and the server, and frees it again.
// A virtual machine may hand its free pages back to the host. Their first use is then slow enough to
// halve a client's speed, depending on how much the client before it happened to free.
func warmMemory(w workload, amount int) error {
	if w.unit != mebibytes {
		return nil
	}
	pages, err := unix.Mmap(-1, 0, min(2*amount*mebibyte, mostWarmed), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS|unix.MAP_POPULATE)
	if err != nil {
		return fmt.Errorf("warming free memory: %w", err)
	}
	return unix.Munmap(pages)
}
