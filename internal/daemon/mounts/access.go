package mounts

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"rdmafs/internal/options"
)

const fuseConfig = "/etc/fuse.conf"

// CheckAccess says how this process would mount with these settings, or why it could not.
func CheckAccess(settings options.Kernel) (how string, err error) {
	if err := CheckDevice(); err != nil {
		return "", err
	}
	if MayMount() {
		return devicePath + " opens, and this process may mount", nil
	}
	command, err := helper()
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(command.Path); err == nil && info.Mode()&os.ModeSetuid == 0 {
		if _, err := unix.Getxattr(command.Path, "security.capability", nil); err != nil {
			return "", fmt.Errorf("%s is not set-user-ID root: have the fuse3 package reinstalled, %s", command.Path, withoutHelper)
		}
	}
	if settings.AllowOther && forbidsAllowOther() {
		return "", fmt.Errorf("allow_other needs the line user_allow_other in %s: have an administrator add it, or drop the option", fuseConfig)
	}
	return fmt.Sprintf("%s opens, and %s mounts for this user", devicePath, command.Path), nil
}

// MayMount reports whether this process can mount without a helper.
func MayMount() bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[0].Effective&(1<<unix.CAP_SYS_ADMIN) != 0
}

func forbidsAllowOther() bool {
	config, err := os.ReadFile(fuseConfig)
	if os.IsPermission(err) {
		return false // The helper can read it, and will say.
	}
	for line := range strings.Lines(string(config)) {
		if setting, _, _ := strings.Cut(line, "#"); strings.TrimSpace(setting) == "user_allow_other" {
			return false
		}
	}
	return true
}
