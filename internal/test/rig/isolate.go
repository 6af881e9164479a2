package rig

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"syscall"

	"rdmafs/internal/daemon/mounts"
)

const isolatedMark = "_RDMAFS_TEST_ISOLATED"

// isolate starts the tests again in a mount namespace of their own, if they may have one. A new namespace copies every
// mount and keeps it alive, so `unmount` would say that a mount remains whenever another package had just made one.
// For the same reason, a test that makes a namespace must not run in parallel with one that mounts in this one.
func isolate() {
	if os.Getenv(isolatedMark) != "" || !mounts.MayMount() {
		return
	}
	runtime.LockOSThread() // Only this thread enters the namespace, until the exec.
	program, err := os.Executable()
	if err == nil {
		err = syscall.Unshare(syscall.CLONE_NEWNS)
	}
	if err == nil {
		err = syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, "")
	}
	if err == nil {
		inherited, _ := mounts.Sources()
		for dir := range inherited {
			if !within(Repository(), dir) && !within(os.TempDir(), dir) {
				_ = syscall.Unmount(dir, syscall.MNT_DETACH) // Ours would keep it alive in turn.
			}
		}
		err = syscall.Exec(program, os.Args, append(os.Environ(), isolatedMark+"=1"))
	}
	fmt.Println("making a mount namespace for the tests:", err)
	os.Exit(1)
}

func within(path, dir string) bool { return strings.HasPrefix(path+"/", dir+"/") }
