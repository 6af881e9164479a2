package tree

import (
	"math/rand/v2"
	"os/exec"
	"path"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestWildcards(t *testing.T) {
	for _, c := range []struct{ pattern, matched, others string }{
		{"[a-z_-]*", "a1 _ -x", "A .a"},
		{"[-a]", "- a", "b"},
		{"[!-]", "a é", "- ."},
		{"x[]]", "x]", "x x[]]"},
		{"[!]a]", "b", "] a"},
		{"[x[:digit:]]", "x 7", "x] d"},
		{"[![:alpha:][:punct:]]", "7", "a - ]"},
		{`[\]\\]`, `] \`, "["},
		{"[a[!]", "a [ !", "^"},
		{"[z-a]", "", "a m z -"},
		{"[a-b]x[", "ax[", "[a-b]x["},
		{"[!]", "[!]", "! a"},
		{`*\`, `a\`, "a"},
		{"\xff?", "\xffé \xff\xfe", "\xfea"},
		{`\.*`, ".a", "a"},
	} {
		parsed, err := parseWildcards(c.pattern)
		if err != nil {
			t.Fatalf("%q: %v", c.pattern, err)
		}
		for want, names := range map[bool]string{true: c.matched, false: c.others} {
			for name := range strings.FieldsSeq(names) {
				if parsed.matches(name) != want {
					t.Errorf("whether %q matches %q is not %v", c.pattern, name, want)
				}
			}
		}
	}
	if _, err := parseWildcards("[[:digits:]]"); err == nil || !strings.Contains(err.Error(), "[:digits:] is no class") {
		t.Errorf("an unknown class gave %v", err)
	}
}

func TestWildcardsAgreeWithBash(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(most int, pieces ...string) (text string) {
		for range 1 + random.IntN(most) {
			text += pieces[random.IntN(len(pieces))]
		}
		return text
	}
	var cases []string
	for range 3000 {
		set := "[" + pick(1, "", "", "!", "^") + pick(1, "", "", "]", "-") + pick(3, "a", "b-d", "!", "*", `\]`, `\-`, "[:digit:]") + pick(1, "", "-") + "]"
		cases = append(cases, pick(2, set, set, "*", "?", "a", `\[`)+" "+pick(2, "a", "c", "7", "-", "]", "[", "!", "^", "*"))
	}
	bash := exec.CommandContext(t.Context(), "bash", "-c", `while read -r pattern name; do [[ $name == $pattern ]]; echo $?; done`)
	bash.Env, bash.Stdin = []string{"LC_ALL=C"}, strings.NewReader(strings.Join(cases, "\n")+"\n")
	out, err := bash.Output()
	statuses := strings.Fields(string(out))
	if err != nil || len(statuses) != len(cases) {
		t.Fatalf("bash judged %d of %d cases: %v", len(statuses), len(cases), err)
	}
	for i, status := range statuses {
		pattern, name, _ := strings.Cut(cases[i], " ")
		if parsed, err := parseWildcards(pattern); err != nil || parsed.matches(name) != (status == "0") {
			t.Errorf("%q and %q: bash's status is %s, and we disagree (%v)", pattern, name, status, err)
		}
	}
}

func FuzzWildcards(f *testing.F) {
	f.Add(`[!]a-c[:digit:]\]-]*?\[[\`)
	f.Fuzz(func(t *testing.T, pattern string) {
		if parsed, err := parseWildcards(pattern); err == nil && utf8.ValidString(pattern) {
			if _, err := path.Match(string(parsed), ""); err != nil {
				t.Errorf("%q became %q: %v", pattern, parsed, err)
			}
		}
	})
}
