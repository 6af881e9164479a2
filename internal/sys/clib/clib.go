// Package clib calls C libraries that are loaded on demand, without cgo.
package clib

// Scope says whether the libraries that are loaded later can see a library's symbols.
type Scope bool

// The scopes of dlopen(3).
const (
	Local  Scope = false
	Global Scope = true
)
