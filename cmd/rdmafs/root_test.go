package main

import (
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func TestComplete(t *testing.T) {
	t.Setenv("XDG_CONFIG_HOME", t.TempDir())
	// The number is the directive that the scripts act on.
	for typed, want := range map[string]string{
		"s":                          "serve stats sync :4",
		"help mo":                    "mount :4",
		"--v":                        "--version :4",
		"mount --f":                  "--foreground :4",
		"mount -f ":                  ":256",
		"mount -o ro a:/ ":           ":16",
		"a:/ ":                       ":16",
		"mount -o ro,lookupc":        "lookupcache= :6",
		"a:/ b -o ro,provider=":      "verbs iwarp :6",
		"mount -osoft":               "soft softerr :6",
		"mount --options=nfsvers=4.": "4.1 4.2 :6",
		"mount -o logfile=x":         ":2",
		"mount -o port=":             ":6",
		"mount -o nothing=":          ":6",
		"mount -é":                   ":4",
		"top -c ":                    ":4",
		"top -c 3 /absent":           ":4",
		"umount /mnt ":               "--force -f --help :4",
		"cp a b ":                    ":0",
		"run a:/ b -- ls -":          ":0",
		"run a:/ b c:/ ":             ":16",
		"run a:/ b ":                 ":256",
		"completion z":               "zsh :4",
	} {
		var out strings.Builder
		root := rootCommand(newLogger(), "rdmafs", append([]string{cobra.ShellCompRequestCmd}, strings.Split(typed, " ")...))
		root.SetOut(&out)
		root.SetErr(io.Discard)
		if err := root.Execute(); err != nil {
			t.Fatal(err)
		}
		var got []string
		for line := range strings.Lines(out.String()) {
			got = append(got, strings.Fields(line)[0])
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q gives %q, want %q", typed, got, want)
		}
	}
}

func TestWrongUsageNamesTheFix(t *testing.T) {
	for typed, want := range map[string]string{
		"rdmafs stast --json":          "did you mean stats?",
		"rdmafs help stast":            "did you mean stats?",
		"rdmafs frobnicate --help":     "neither a command nor a source such as host:/path: see `rdmafs --help`",
		"rdmafs a:/":                   "usage: rdmafs mount SOURCE DIR",
		"rdmafs -f rm":                 "usage: rdmafs mount SOURCE DIR",
		"rdmafs run a:/ b true":        "-- COMMAND",
		"rdmafs run a:/ b --":          "-- COMMAND",
		"rdmafs list x":                "usage: rdmafs list",
		"rdmafs top --frobnicate":      "--frobnicate: see `rdmafs top --help`",
		"rdmafs completion csh":        "give bash, zsh or fish",
		"/sbin/mount.rdmafs list":      "usage: rdmafs mount SOURCE DIR",
		"mount.fuse.rdmafs a:/ b -N c": "nsenter",
	} {
		args := strings.Fields(typed)
		exit, ok := errors.AsType[*exitError](rootCommand(newLogger(), args[0], args[1:]).Execute())
		if !ok || exit.status != exitUsage || !strings.Contains(exit.Error(), want) {
			t.Errorf("%q gives %v, want status %d and %q", typed, exit, exitUsage, want)
		}
	}
}
