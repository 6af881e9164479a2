package manual

import (
	"context"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"rdmafs/internal/cli/tree"
	"rdmafs/internal/engine"
	"rdmafs/internal/nfs"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
)

// listingPatience is how long a key press may wait for a server.
const listingPatience = 5 * time.Second

// NamedExports returns each NAME: that a word could become.
func NamedExports(word string) (found []string) {
	for _, name := range named.Names() {
		found = append(found, name+":")
	}
	return startingWith(word, found)
}

// Sources completes a named export, or has the shell offer its hosts if none fits.
func Sources(_ *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
	if found := NamedExports(word); len(found) > 0 {
		return found, words
	}
	return nil, hosts
}

// Files completes a path on a named export from its server. Local files, which the shell finds, come before the exports' names.
func Files(cmd *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
	if name, _, isNamed := named.Split(word); isNamed && named.Exists(name) {
		lists, _ := cmd.Flags().GetStringArray("options") // Not every command has -o.
		return asPaths(word, pathsOnServer(word, options.Join(lists...)))
	}
	if found := NamedExports(word); len(found) > 0 && word != "" && !startsALocalName(word) {
		return asPaths(word, found)
	}
	return nil, files
}

func startsALocalName(word string) bool {
	entries, _ := os.ReadDir(".") // The shell finds none either.
	return slices.ContainsFunc(entries, func(entry os.DirEntry) bool { return strings.HasPrefix(entry.Name(), word) })
}

// asPaths keeps the shell from adding a space after a path that may go on. The scripts do that only for a part of a list, so it is cut as one.
func asPaths(word string, paths []string) ([]string, cobra.ShellCompDirective) {
	if len(paths) == 1 && !strings.HasSuffix(paths[0], "/") && !strings.HasSuffix(paths[0], ":") {
		return paths, words
	}
	for i := range paths {
		paths[i] = paths[i][strings.LastIndexAny(word, ",=")+1:]
	}
	return paths, words | inList
}

// pathsOnServer offers nothing where something fails, since a completion has nowhere to report an error.
func pathsOnServer(word, list string) (found []string) {
	dir := word[:max(strings.IndexByte(word, ':'), strings.LastIndexByte(word, '/'))+1]
	ctx, cancel := context.WithTimeout(context.Background(), listingPatience)
	defer cancel()
	silent := logrus.New()
	silent.SetOutput(io.Discard)
	sites, err := tree.NewSites(list, silent)
	if err != nil {
		return nil
	}
	defer sites.Close()
	items, _ := sites.List(ctx, dir)
	hidden := func(item engine.Item) bool { return item.Name[0] == '.' && !strings.HasPrefix(word, dir+".") }
	for _, item := range slices.DeleteFunc(items, hidden) {
		if item.Attr.Type == nfs.Directory {
			item.Name += "/"
		}
		// The scripts read lines, and a terminal would act on a control character.
		if !strings.ContainsFunc(item.Name, func(r rune) bool { return !strconv.IsPrint(r) || r == utf8.RuneError }) {
			found = append(found, dir+item.Name)
		}
	}
	return startingWith(word, found)
}
