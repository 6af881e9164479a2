package exclude

import (
	"strings"
	"testing"
)

func TestPatterns(t *testing.T) {
	// A path that ends in a slash is a directory's.
	for _, c := range []struct{ patterns, excluded, kept string }{
		{"foo", "/foo /a/foo /foo/", "/afoo /foo/a /fo"},
		{"*.o", "/a.o /d/.o", "/a.o/b /ao"},
		{"/foo", "/foo", "/a/foo"},
		{"foo/", "/foo/ /a/foo/", "/foo"},
		{"foo/*/bar", "/foo/x/bar /a/foo/x/bar", "/foo/bar /foo/x/y/bar /afoo/x/bar"},
		{"/foo/**/bar", "/foo/x/bar /foo/x/y/bar", "/foo/bar /a/foo/x/bar"},
		{"**/bar", "/bar /a/b/bar", "/abar"},
		{"d/***", "/d/ /d/a /x/d/a/b", "/d /dd/"},
		{"a?c", "/abc /a\xffc /a\nc", "/a/c /aéc"},
		{"[a-c][!0-9]", "/ax /c-", "/dx /a1 /a/"},
		{"[]x-][[:digit:]]", "/]1 /-2 /x3", "/y1 /xx"},
		{"a[/]b", "", "/a/b"},
		{`a\b`, `/a\b`, "/ab"},
		{`a\b*;\*`, "/ab /*", `/a\b /x`},
		{"+ keep.o;- *.o", "/a.o", "/keep.o"},
		{"a;!;b;", "/b", "/a"},
	} {
		var list List
		for pattern := range strings.SplitSeq(c.patterns, ";") {
			if err := list.Set(pattern); err != nil {
				t.Fatalf("%q: %v", pattern, err)
			}
		}
		for want, paths := range map[bool]string{true: c.excluded, false: c.kept} {
			for _, path := range strings.FieldsFunc(paths, func(r rune) bool { return r == ' ' }) {
				if list.Excludes(strings.CutSuffix(path, "/")) != want {
					t.Errorf("whether %q excludes %q is not %v", c.patterns, path, want)
				}
			}
		}
	}
}

func TestAMalformedPatternIsRefused(t *testing.T) {
	for pattern, says := range map[string]string{"a[": "has no ]", "[]": "has no ]", "[a-": "has no ]", `*\`: "backslash", "[[:word up:]]": "no class"} {
		if err := new(List).Set(pattern); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q gave %v, which does not say %q", pattern, err, says)
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("/a/**/[!b-d[:alpha:]]?\\*/", "a/b\xff")
	f.Fuzz(func(t *testing.T, pattern, name string) {
		var list List
		if list.Set(pattern) == nil {
			list.Excludes("/"+name, true)
		}
		var escaped strings.Builder
		for i := range len(name) {
			escaped.WriteString(`\` + name[i:i+1])
		}
		list = List{}
		if len(name) < 1000 && (list.Set("/"+escaped.String()+"[x]") != nil || !list.Excludes("/"+name+"x", false)) {
			t.Errorf("%q does not match itself when it is escaped", name)
		}
	})
}
