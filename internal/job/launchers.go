package job

import (
	"path/filepath"
	"slices"
	"strings"
)

var (
	// launchers start their tasks through a daemon, or on other machines.
	launchers = strings.Fields(`srun sbatch salloc mpirun mpiexec orterun prterun prun oshrun mpirun_rsh mpiexec_mpt charmrun
		aprun jsrun lrun ibrun blaunch pbsdsh qsub bsub flux horovodrun pdsh clush`)
	// wrappers run a command that they find among their arguments.
	wrappers = strings.Fields("env time timeout nice ionice nohup stdbuf setsid taskset numactl sh bash dash zsh")
)

// launcherIn returns the launcher that a command is or wraps, if any.
func launcherIn(command []string) string {
	words := command[:1]
	if slices.Contains(wrappers, filepath.Base(command[0])) {
		words = strings.FieldsFunc(strings.Join(command, " "), func(r rune) bool { return strings.ContainsRune(" \t\n;&|()", r) })
	}
	for _, word := range words {
		// Distributions add the implementation, as in mpirun.openmpi.
		name := filepath.Base(word)
		if stem, _, _ := strings.Cut(name, "."); slices.Contains(launchers, name) || stem == "mpirun" || stem == "mpiexec" {
			return name
		}
	}
	return ""
}
