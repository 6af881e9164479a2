package main

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"rdmafs/internal/cli/manual"
	"rdmafs/internal/daemon/mounts"
)

// completeVerb is how the completion scripts ask what can finish a command line.
const completeVerb = "__complete"

var completionCommand = command{
	name: "completion", operands: "bash|zsh|fish", summary: "Print a shell's completion script.",
	define: printing(manual.Script),
}

// complete offers less where it cannot find something out, since it has nowhere to report that.
func complete(args []string) error {
	var around manual.Surroundings
	around.Mounts, _ = mounts.Sources()
	around.Home, _ = filepath.EvalSymlinks(os.Getenv("HOME"))
	around.WorkingDir, _ = syscall.Getwd() // os.Getwd would keep the links in $PWD, which the mount table does not have.
	_, err := fmt.Print(program().Complete(args, around))
	return err
}
