// Package rig runs the built rdmafs binary for tests: its server, its mounts and its other commands.
package rig

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"
)

// hangLimit is far beyond what any command should take. It turns a hang into a failure.
const hangLimit = 6 * time.Minute

// Binary is the path of the program under test, once Main has built it.
var Binary string

// Main builds the binary, unless RDMAFS_TEST_BINARY names one, runs the tests and exits.
func Main(m *testing.M) {
	isolate()
	if Binary = os.Getenv("RDMAFS_TEST_BINARY"); Binary != "" {
		os.Exit(m.Run())
	}
	dir, err := os.MkdirTemp("", "rdmafs-test-")
	if err == nil {
		Binary = filepath.Join(dir, "rdmafs")
		_ = os.Chmod(dir, 0o755) // Some tests run it as another user.
		err = build(Binary)
	}
	status := 1
	if err == nil {
		status = m.Run()
	} else {
		fmt.Println(err)
	}
	_ = os.RemoveAll(dir)
	os.Exit(status)
}

// Repository returns the top of the source tree.
func Repository() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// build gives the binary the race detector if the tests have it.
func build(output string) error {
	command := exec.Command("go", "build", "-o", output, "./cmd/rdmafs")
	command.Dir, command.Env = Repository(), append(os.Environ(), "CGO_ENABLED=0")
	if raceDetector {
		command.Env = append(os.Environ(), "GOFLAGS="+os.Getenv("GOFLAGS")+" -race")
	}
	if text, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("building rdmafs: %w\n%s", err, text)
	}
	return nil
}

// Shipped builds the binary as a release does, and returns its path.
func Shipped(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "rdmafs")
	if said, err := exec.Command("make", "-C", Repository(), "binary", "BINARY="+path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, said)
	}
	return path
}

// Result is how a command ended.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Exec runs a program to its end.
func Exec(t testing.TB, program string, args ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), hangLimit)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr, command.WaitDelay = &stdout, &stderr, time.Second
	command.Env = append(os.Environ(), "GORACE=halt_on_error=1 atexit_sleep_ms=0", "LC_ALL=C")
	if err := command.Run(); command.ProcessState == nil || ctx.Err() != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, &stderr)
	}
	return Result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

// Run runs rdmafs.
func Run(t testing.TB, args ...string) Result {
	t.Helper()
	return Exec(t, Binary, args...)
}

// Succeed returns the standard output of a command that must have succeeded.
func (r Result) Succeed(t testing.TB) string {
	t.Helper()
	if r.Status != 0 {
		t.Fatalf("exit status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
	return r.Stdout
}

// FailInOneLine checks that a command ended with status, and printed one line that holds each of the parts.
func (r Result) FailInOneLine(t testing.TB, status int, parts ...string) {
	t.Helper()
	if r.Status != status || strings.Count(r.Stderr, "\n") != 1 {
		t.Errorf("got status %d, want %d and one line:\n%s", r.Status, status, r.Stderr)
	}
	WantText(t, r.Stderr, parts...)
}

// Shell runs a script in dir, which must succeed.
func Shell(t testing.TB, dir, script string) string {
	t.Helper()
	return Exec(t, "bash", "-ec", `cd "$0"; `+script, dir).Succeed(t)
}

// Must fails the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits for something that another process does in the background.
func Eventually(t testing.TB, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(hangLimit / 4); !happened(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// Lack skips a test for want of something on this machine. CI provides everything, so there it fails.
func Lack(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// NeedRoot skips a test that acts as several users or changes the mount table.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Lack(t, "this test needs root")
	}
}

// NeedPrograms skips a test that runs programs that are not installed.
func NeedPrograms(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := exec.LookPath(name); err != nil {
			Lack(t, "this test needs %s", name)
		}
	}
}

// PublicDir returns a temporary directory that every user can reach and write to.
func PublicDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rdmafs-test-")
	Must(t, err)
	Must(t, os.Chmod(dir, 0o777))
	t.Cleanup(func() { _ = exec.Command("rm", "-rf", "--one-file-system", dir).Run() })
	return dir
}
