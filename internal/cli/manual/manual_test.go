package manual

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"rdmafs/internal/options"
)

func example() Program {
	mount, stats := pflag.NewFlagSet("", 0), pflag.NewFlagSet("", 0)
	mount.StringArrayP("options", "o", nil, "mount `OPTIONS`")
	mount.BoolP("foreground", "f", false, ".stay in C:\\")
	stats.IntP("count", "c", 7, "stop after `N`")
	p := Program{Commands: []Command{
		{Name: "mount", Operands: "SOURCE DIR", Flags: mount},
		{Name: "stats", Operands: "DIR", Flags: stats, OnMount: true},
		{Name: "script", Operands: "bash|zsh", Flags: pflag.NewFlagSet("", 0)},
	}}
	p.Helper = p.Commands[0]
	return p
}

func TestComplete(t *testing.T) {
	around := Surroundings{Mounts: map[string]string{"/home/u/data": "a:/", "/mnt": "b:/"}, Home: "/home/u", WorkingDir: "/home"}
	for typed, want := range map[string]string{
		"s":                          "words stats script",
		"help m":                     "words mount",
		"--v":                        "words --version",
		"mount --f":                  "words --foreground",
		"mount -f ":                  "hosts",
		"mount -o ro a:/ ":           "directories",
		"a:/ ":                       "directories",
		"mount -o ro,lookupc":        "items ro,lookupcache=",
		"a:/ b -o ro,provider=":      "items ro,provider=verbs ro,provider=iwarp",
		"mount -osoft":               "items -osoft -osofterr",
		"mount --options=nfsvers=4.": "items --options=nfsvers=4.1 --options=nfsvers=4.2",
		"mount -o logfile=x":         "files",
		"mount -o port=":             "items",
		"mount -o nothing=":          "items",
		"mount -é":                   "words",
		"stats ":                     "words /home/u/data /mnt",
		"stats -c ":                  "words",
		"stats -c 3 ~/":              "words ~/data",
		"stats u":                    "words u/data",
		"stats /mnt ":                "words --help --count -c",
		"script z":                   "words zsh",
	} {
		c := example().Complete(strings.Split(typed, " "), around)
		got := string(c.kind)
		for _, each := range c.candidates {
			got += " " + c.kept + each.word
		}
		if got != want {
			t.Errorf("%q gives %q, want %q", typed, got, want)
		}
	}
}

func TestPagesHoldTheFlagsAndTheOptions(t *testing.T) {
	wanted := map[string][]string{"rdmafs": {`\-\-count`, "Default: 7.", "\n" + `\&.stay in C:\e`}, "mount.rdmafs": {`\-\-foreground`, "_netdev", "remount"}}
	for _, option := range options.Table {
		wanted["mount.rdmafs"] = append(wanted["mount.rdmafs"], roff(option.Synopsis()), roff(option.Help))
	}
	for name, parts := range wanted {
		page, err := example().Page(name)
		if err != nil {
			t.Fatal(err)
		}
		for _, part := range parts {
			if !strings.Contains(page, part) {
				t.Errorf("%s lacks %q", name, part)
			}
		}
	}
}
