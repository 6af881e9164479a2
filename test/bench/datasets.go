package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

const (
	// A tree's directories each hold so many files, and so many subdirectories if any.
	filesPerDirectory = 4
	fanOut            = 8
)

func (t turn) shuffled() []int { return rand.New(rand.NewPCG(t.seed, 0)).Perm(t.amount) }

// prepareEpoch lists the files, as a data loader does at its start. For a later epoch it reads them once too.
func prepareEpoch(later bool) func(turn) ([]string, error) {
	return func(t turn) ([]string, error) {
		if _, err := prepareCat(t); err != nil {
			return nil, err
		}
		var names bytes.Buffer
		for _, i := range t.shuffled() {
			fmt.Fprintln(&names, fileName(i))
		}
		list := filepath.Join(t.scratch, "names")
		if err := os.WriteFile(list, names.Bytes(), 0o600); err != nil {
			return nil, err
		}
		before := exec.Command("ls")
		if later {
			before = exec.Command("sh", "-c", "ls | xargs cat >/dev/null")
		}
		before.Dir = t.client
		return []string{"sh", "-c", `xargs -a "$0" cat >/dev/null`, list}, before.Run()
	}
}

// verifyEpoch reads the files again, because a pipe would take longer than they do.
func verifyEpoch(t turn, _ []byte) error {
	again := exec.Command("xargs", "-a", filepath.Join(t.scratch, "names"), "cat")
	again.Dir = t.client
	output, err := again.Output()
	if err != nil {
		return err
	}
	if len(output) != t.amount*page {
		return fmt.Errorf("the epoch read %d of %d bytes", len(output), t.amount*page)
	}
	for at, i := range t.shuffled() {
		if err := t.smallFile(i).verify(bytes.NewReader(output[at*page:][:page])); err != nil {
			return err
		}
	}
	return nil
}

func prepareWalk(t turn) ([]string, error) {
	paths := []string{t.server}
	for i := range t.amount {
		if i > 0 {
			paths = append(paths, filepath.Join(paths[(i-1)/fanOut], "dir-"+strconv.Itoa(i)))
			if err := os.Mkdir(paths[i], 0o755); err != nil {
				return nil, err
			}
		}
		for j := range filesPerDirectory {
			if err := os.WriteFile(filepath.Join(paths[i], fileName(j)), nil, 0o600); err != nil {
				return nil, err
			}
		}
	}
	return []string{"du", "--all", "--apparent-size", "--block-size=1"}, nil
}

func verifyWalk(t turn, output []byte) error {
	if got, want := strings.Count(string(output), "\n"), t.amount*(1+filesPerDirectory); got != want {
		return fmt.Errorf("du found %d of %d files and directories", got, want)
	}
	for line := range strings.Lines(string(output)) {
		if strings.Contains(line, "/file-") && !strings.HasPrefix(line, "0\t") {
			return fmt.Errorf("du printed %q for an empty file", line)
		}
	}
	return nil
}
