// Package manual checks what can be checked of the manual without running its commands.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"rdmafs/internal/test/rig"
)

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
)

func read(t *testing.T, page string) string {
	text, err := os.ReadFile(page)
	rig.Must(t, err)
	return string(text)
}

func anchors(text string) (names []string) {
	for _, match := range heading.FindAllStringSubmatch(text, -1) {
		names = append(names, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return names
}

func TestEveryLinkLeadsSomewhere(t *testing.T) {
	t.Chdir(rig.Repository())
	pages, err := filepath.Glob("docs/*.md")
	rig.Must(t, err)
	for _, page := range append(pages, "README.md", "CHANGELOG.md", "CONTRIBUTING.md", "test/lab/README.md") {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			target, anchor := page, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: %s leads nowhere", page, match[0][1:])
			}
		}
	}
}

func TestTheReadmeListsEveryPage(t *testing.T) {
	t.Chdir(rig.Repository())
	pages, err := filepath.Glob("docs/*.md")
	rig.Must(t, err)
	rig.WantText(t, read(t, "README.md"), pages...)
}
