// Package entry is where a program that was built without cgo starts, if the linker is given `-E rdmafs/internal/sys/entry.start`.
//
// The C library reserves an arena of 64 MiB for each thread, and twice that for an instant. Under `ulimit -v`, the threads that
// Go starts before main can thus leave it no room. So start has them share one arena, as cmd/rdmafs/arenas.go does with cgo.
package entry
