package named

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"rdmafs/internal/options"
)

const clean = "SOURCE=server:/data\nDIR=data\nOPTIONS=ro,proto=rdma\n"

func parsed(text string) (Export, error) {
	e := Export{File: "x.conf"}
	err := e.parse([]byte(text), "/home/me")
	e.File = ""
	return e, err
}

var asPeopleSaveIt = map[string]string{
	"clean":           clean,
	"no last end":     strings.TrimSpace(clean),
	"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
	"CR":              strings.ReplaceAll(clean, "\n", "\r"),
	"BOM":             "\ufeff" + clean,
	"UTF-16":          "\xff\xfe" + strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	"quotes":          "SOURCE=\"server:/data\"\nDIR='data'\nOPTIONS=\"ro,proto=rdma\"\n",
	"spaces":          "\n  SOURCE = server:/data  \n\tDIR\t=\tdata\t\n\nOPTIONS= ro, proto=rdma \n",
	"comments":        "# it's \"ours\" \\\nSOURCE=server:/data # the big one\n ; DIR='old\nDIR=\"data\"\t# say \"data\"\nOPTIONS=ro,proto=rdma ; fast\n",
	"export":          "export SOURCE=server:/data\nexport DIR=~/data\nexport OPTIONS=ro,proto=rdma\n",
	"tilde":           clean + "DIR=\"~/data/\"",
	"absolute":        clean + "DIR=/home/me/data",
	"continued":       clean + "OPTIONS=ro,\\\n  proto=rdma # fast\n",
	"quoted lines":    clean + "OPTIONS=\"ro,\n  proto=rdma\"\n",
	"the last counts": "SOURCE=nonsense\nOPTIONS=frobnicate\n" + clean,
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want := Export{Source: "server:/data", Dir: "/home/me/data", Options: "ro,proto=rdma"}
	for name, text := range asPeopleSaveIt {
		if got, err := parsed(text); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestValuesMeanWhatTheyDoToSystemd(t *testing.T) {
	for written, want := range map[string]string{
		`/a b`: "/a b", `/a\ b`: "/a b", `/a#b;c`: "/a#b;c", `"/a #b"`: "/a #b", `/it's`: "/it's", `/a"b"`: `/a"b"`, `/a=b`: "/a=b",
		`'/a\b'`: `/a\b`, `"/a\b\\\"\$"`: `/a\b\"$`, `/$HOME/${X}/$(id)/%(DIR)s`: "/$HOME/${X}/$(id)/%(DIR)s", "/caf\xe9": "/caf\xe9",
		`~`: "/home/me", `../x`: "/home/x", ``: "", `""`: "",
	} {
		if got, err := parsed(clean + "DIR=" + written + "\n"); got.Dir != want || err != nil {
			t.Errorf("DIR=%s gave %q, %v; want %q", written, got.Dir, err, want)
		}
	}
}

func TestPathsInOptionsAreInTheHomeDirectory(t *testing.T) {
	e, err := parsed(clean + `OPTIONS=cache_dir="a,b",logfile=~/log,keytab=/etc/k`)
	if want := `cache_dir="/home/me/a,b",logfile="/home/me/log",keytab=/etc/k`; e.Options != want || err != nil {
		t.Errorf("got %s, %v; want %s", e.Options, err, want)
	}
}

func TestFaultsNameTheLineAndTheFix(t *testing.T) {
	for line, want := range map[string]string{
		"OPTION=ro":                 `line 6: unknown key "OPTION": did you mean OPTIONS?`,
		"dir=x":                     `line 6: unknown key "dir": did you mean DIR?`,
		"SERVER=x":                  `line 6: unknown key "SERVER": the keys are`,
		"OPTIONS=prot=rdma":         `line 6: unknown option "prot": did you mean`,
		"SOURCE=server":             `line 6: the source "server" is malformed`,
		"DIR: data":                 `line 6: "DIR: data" is not KEY=VALUE`,
		"[data]":                    `line 6: "[data]" is not KEY=VALUE`,
		`DIR="data`:                 `line 6: the value starts with " and does not end with it`,
		"DIR=“data”":                "line 6: the value has typographic quotes",
		"OPTIONS=cache_dir=$HOME/c": `line 6: the directory /home/me/$HOME/c does not exist, and variables are not expanded`,
		"DIR=~you/data":             `line 6: "~you" is not expanded`,
	} {
		if _, err := parsed(clean + "OPTIONS=ro,\\\nsoft\n" + line); err == nil || !strings.Contains(err.Error(), "x.conf, "+want) {
			t.Errorf("%s gave %v; want %s", line, err, want)
		}
	}
	if _, err := parsed("DIR=x"); err == nil || !strings.Contains(err.Error(), "x.conf names no source") {
		t.Errorf("a file without a source gave %v", err)
	}
}

func TestAVariableThatTheUnitHasExportedIsNoFault(t *testing.T) {
	t.Setenv("KRB5CCNAME", "FILE:/tmp/mine")
	t.Setenv("TMPDIR", "/scratch")
	t.Setenv("OPTION", "ro")
	if _, err := parsed(clean + "KRB5CCNAME=FILE:/tmp/mine\nTMPDIR=/scratch"); err != nil {
		t.Error(err)
	}
	if _, err := parsed(clean + "OPTION=ro"); err == nil {
		t.Error("a misspelt key was accepted")
	}
	if _, err := parsed(clean + "KRB5CCNAME=FILE:/tmp/other"); err == nil {
		t.Error("a variable that has no effect was accepted")
	}
}

func TestSplit(t *testing.T) {
	for operand, want := range map[string][]string{
		"data:": {"data", ""}, "data:a/b:c": {"data", "a/b:c"}, "my.data-2:..": {"my.data-2", ".."},
		"data": nil, "data:/a": nil, "nfs://data/a": nil, "[::1]:/a": nil, "./data:a": nil, ":a": nil,
	} {
		if name, relative, ok := Split(operand); ok != (want != nil) || ok && !slices.Equal([]string{name, relative}, want) {
			t.Errorf("%q gave %q, %q, %v", operand, name, relative, ok)
		}
	}
}

func TestSourceOf(t *testing.T) {
	for source, want := range map[string]string{
		"server:/data/": "server:/data/a b/c?", "[::1]:/": "[::1]:/a b/c?", "nfs://[::1]:2050/x%25": "nfs://[::1]:2050/x%25/a%20b/c%3F",
	} {
		if got := (&Export{Source: source}).SourceOf("a b/c?"); got != want {
			t.Errorf("below %s is %s, want %s", source, got, want)
		}
	}
}

func TestFind(t *testing.T) {
	config, site := t.TempDir(), t.TempDir()
	t.Setenv("XDG_CONFIG_HOME", config)
	own := filepath.Join(config, "rdmafs")
	if err := errors.Join(os.Mkdir(own, 0o700),
		os.WriteFile(own+"/data.conf", []byte("SOURCE=own:/"), 0o600), os.WriteFile(site+"/data.conf", []byte("SOURCE=site:/"), 0o600),
		os.WriteFile(site+"/env.conf", []byte("SOURCE=site:/"), 0o600), os.WriteFile(own+"/huge.conf", make([]byte, maxFileSize+1), 0o600),
		os.Symlink("gone", own+"/link.conf"), os.WriteFile(site+"/link.conf", []byte("SOURCE=site:/"), 0o600), syscall.Mkfifo(own+"/pipe.conf", 0o600),
	); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"data": "own:/", "env": "site:/", "dta": `did you mean "data:"?`, "other": "there is no other.conf in " + own + " or " + site,
		"huge": "not a short text file", "pipe": "not a short text file", "link": "no such file", "../rdmafs/data": "a name has no slash",
	} {
		export, err := findIn([]string{own, site}, name)
		if err == nil && export.Source != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %+v, %v; want %s", name, export, err, want)
		}
	}
}

func TestTheUsersDirectoryComesBeforeTheSites(t *testing.T) {
	for _, c := range []struct{ config, home, want string }{
		{"/config", "/home/me", "/config/rdmafs"}, {"", "/home/me", "/home/me/.config/rdmafs"}, {"relative", "/home/me", "/home/me/.config/rdmafs"}, {"", "", siteDir},
	} {
		t.Setenv("XDG_CONFIG_HOME", c.config)
		t.Setenv("HOME", c.home)
		if got := directories(); got[0] != c.want || got[len(got)-1] != siteDir {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range asPeopleSaveIt {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		e, err := parsed(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "x.conf") {
				t.Errorf("%q does not name the file", err)
			}
			return
		}
		_, sourceErr := options.ParseSource(e.Source)
		_, optionsErr := options.ParsePart(e.Options)
		if sourceErr != nil || optionsErr != nil || e.Dir != "" && !filepath.IsAbs(e.Dir) {
			t.Errorf("accepted %+v", e)
		}
	})
}
