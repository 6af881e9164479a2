//go:build !cgo

package main

import _ "rdmafs/internal/sys/entry" // packaging/compile has the program start there.
