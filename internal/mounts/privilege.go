package mounts

// MayMount reports whether this process can mount without a helper.
func MayMount() bool { return mayMount() }
