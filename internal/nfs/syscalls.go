package nfs

import "golang.org/x/sys/unix"

// Owners returns the change's owner and group as chown(2) takes them.
func (s SetAttr) Owners() (uid, gid int) { return idOrKeep(s.UID), idOrKeep(s.GID) }

// Times returns the change's times as utimensat(2) takes them.
func (s SetAttr) Times() []unix.Timespec {
	return []unix.Timespec{timespec(s.Atime), timespec(s.Mtime)}
}

func idOrKeep(id *uint32) int {
	if id == nil {
		return -1
	}
	return int(*id)
}

func timespec(t *SetTime) unix.Timespec {
	switch {
	case t == nil:
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	case t.Now:
		return unix.Timespec{Nsec: unix.UTIME_NOW}
	}
	normal := t.Time.Time() // Nanoseconds from the wire must not pass for one of those two.
	return unix.Timespec{Sec: normal.Unix(), Nsec: int64(normal.Nanosecond())}
}
