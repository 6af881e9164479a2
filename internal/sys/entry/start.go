//go:build !cgo

package entry

//go:cgo_import_dynamic libc_mallopt mallopt "libc.so.6"

// start runs before Go's runtime does, on the stack that the loader has left.
func start()
