package process

import (
	"os"
	"strconv"
)

const descriptorsDir = "/proc/self/fd/"

// DescriptorPath leads to exactly what fd is open on, even a symbolic link. It serves the system calls that refuse O_PATH.
func DescriptorPath(fd int) string { return descriptorsDir + strconv.Itoa(fd) }

// Descriptors returns this process's. The one that listed them is among them, and is closed by now.
func Descriptors() (fds []int) {
	open, _ := os.ReadDir(descriptorsDir)
	for _, entry := range open {
		fd, _ := strconv.Atoi(entry.Name())
		fds = append(fds, fd)
	}
	return fds
}
