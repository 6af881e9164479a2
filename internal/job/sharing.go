package job

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/options"
	"rdmafs/internal/rpc"
	"rdmafs/internal/sys/userns"
)

// addressOf returns where the daemon of a mount listens. An abstract address goes with its process, so SIGKILL leaves no file.
func addressOf(dir string, shared bool) *net.UnixAddr {
	key := rand.Text()
	if shared {
		table, _ := os.Readlink("/proc/self/ns/mnt")
		key = fmt.Sprint(table, userns.RealUID(), dir)
	}
	sum := sha256.Sum256([]byte(key))
	return &net.UnixAddr{Net: "unix", Name: fmt.Sprintf("@rdmafs-run-%x", sum[:16])}
}

// request is what a run asks of a mount. Runs share one if theirs agree.
type request struct {
	Source, Options string
	Identity        *rpc.Identity
	// Cgroups has a line for each hierarchy.
	Cgroups []string
	// Step is Slurm's, which may also track a step without cgroups.
	Step string
	// Inherited are the files that the run was started with.
	Inherited []mounts.FileID
}

func newRequest(mount Mount) *request {
	cgroups, _ := os.ReadFile("/proc/self/cgroup")
	return &request{
		Source: mount.Source, Options: mount.Options, Identity: userns.Self(), Cgroups: cgroupsOfStep(string(cgroups)),
		Step: strings.Trim(os.Getenv("SLURM_JOB_ID")+"."+os.Getenv("SLURM_STEP_ID"), "."), Inherited: mounts.OpenFiles(),
	}
}

// Slurm gives each task a cgroup of its own, below the step's, which is the one that it kills.
var taskCgroup = regexp.MustCompile(`(?m)(/step_[^/\n]+)(/user)?/task_[^/\n]+$`)

func cgroupsOfStep(table string) []string {
	return strings.Split(strings.TrimSpace(taskCgroup.ReplaceAllString(table, "$1")), "\n")
}

// refuse says why the mount that was made for r cannot serve another request, if that is so.
func (r *request) refuse(other *request, dir string) error {
	const (
		dies      = "and would die with that"
		elsewhere = "use another directory, or a private mount, which is the default where namespaces are allowed"
	)
	for _, cgroup := range r.Cgroups {
		if !slices.Contains(other.Cgroups, cgroup) {
			path := cgroup[strings.Index(cgroup, ":/")+1:]
			return fmt.Errorf("the mount on %s belongs to a run in another cgroup (%s), %s: %s", dir, path, dies, elsewhere)
		}
	}
	switch {
	case r.Step != other.Step:
		return fmt.Errorf("the mount on %s belongs to a run in another Slurm job or step (%q), %s: %s", dir, r.Step, dies, elsewhere)
	case !sameMeaning(options.ParseSource, r.Source, other.Source):
		return fmt.Errorf("another run has mounted %s on %s: %s", r.Source, dir, elsewhere)
	case !sameMeaning(options.Parse, r.Options, other.Options):
		return fmt.Errorf("another run has mounted %s with other options (%q): give the same, or %s", dir, r.Options, elsewhere)
	case !r.Identity.Equal(other.Identity):
		return fmt.Errorf("the mount on %s belongs to a run with other groups: %s", dir, elsewhere)
	}
	return nil
}

func sameMeaning[T any](parse func(string) (T, error), a, b string) bool {
	first, _ := parse(a)
	second, err := parse(b)
	return a == b || err == nil && reflect.DeepEqual(first, second)
}
