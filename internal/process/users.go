package process

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Using names the processes, of those that this one may inspect, that keep something at
// or below dir in use. It reads only links and maps, so it sends that filesystem no request.
func Using(dir string) (users []string) {
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if uses(process, dir) {
			pid, _ := strconv.Atoi(filepath.Base(process))
			users = append(users, Name(pid))
		}
	}
	return users
}

// Name returns a process's command and ID, for a message.
func Name(pid int) string {
	command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return fmt.Sprintf("%s (%d)", strings.TrimSpace(string(command)), pid)
}

func uses(process, dir string) bool {
	links := []string{"cwd", "root", "exe"}
	descriptors, _ := os.ReadDir(process + "/fd")
	for _, descriptor := range descriptors {
		links = append(links, "fd/"+descriptor.Name())
	}
	if slices.ContainsFunc(links, func(link string) bool {
		target, _ := os.Readlink(process + "/" + link)
		return strings.HasPrefix(target+"/", dir+"/")
	}) {
		return true
	}
	mappings, _ := os.ReadFile(process + "/maps")
	return strings.Contains(string(mappings), " "+dir+"/")
}
