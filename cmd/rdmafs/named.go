package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"rdmafs/internal/daemon/control"
	"rdmafs/internal/daemon/mounts"
	"rdmafs/internal/options"
	"rdmafs/internal/options/named"
)

// findNamed returns the export of NAME: or NAME:relative/path, and nil for any other operand.
func findNamed(operand string) (export *named.Export, relative string, err error) {
	name, relative, isNamed := named.Split(operand)
	if !isNamed {
		return nil, "", nil
	}
	if export, err = named.Find(name); errors.Is(err, named.ErrUnknown) {
		return nil, "", usagef("%w; for a server, write host:/path", err)
	} else if err != nil {
		return nil, "", usagef("%w", err)
	}
	return export, relative, nil
}

// expandSource returns the source that an operand stands for, and its options with those of the list after them.
func expandSource(operand, list string) (source, merged string, err error) {
	export, relative, err := findNamed(operand)
	if export == nil {
		return operand, list, err
	}
	return export.SourceOf(relative), options.Join(export.Options, list), nil
}

// isBareName reports whether an operand is NAME: alone, which needs no directory after it.
func isBareName(operand string) bool {
	_, relative, isNamed := named.Split(operand)
	return isNamed && relative == ""
}

// expandDir returns the local path that NAME:relative/path has while the export is mounted on its DIR.
// Any other operand stays as it is, and so does a path with a colon that no export accounts for.
func expandDir(operand string) (string, error) {
	name, _, isNamed := named.Split(operand)
	if first, _, _ := strings.Cut(operand, "/"); !isNamed || isLocal(first) && !named.Exists(name) {
		return operand, nil
	}
	export, relative, err := findNamed(operand)
	if err != nil {
		return "", err
	}
	if export.Dir == "" {
		return "", usagef("%s has no DIR: add one, or give a directory", export.File)
	}
	return filepath.Join(export.Dir, relative), nil
}

// isLocal asks no filesystem about the name itself, since it may be a mount that is stuck.
func isLocal(name string) bool {
	_, err := mounts.Canonical(name)
	return err == nil
}

// findMount looks for a mount by its id, a path or a named export. find is control.Find or control.Holding.
func findMount(operand string, find func(string) (control.Entry, error)) (control.Entry, error) {
	path, err := expandDir(operand)
	if err != nil {
		return control.Entry{}, err
	}
	return find(path)
}

// makeMountPoint makes a named export's directory. Whatever is there already is left for the mount to judge.
func makeMountPoint(dir string) error {
	if isLocal(dir) {
		return nil
	}
	if err := named.CheckForVariables(dir); err != nil {
		return usagef("%w", err)
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return fmt.Errorf("making the mount point: %w", err)
	}
	return nil
}
