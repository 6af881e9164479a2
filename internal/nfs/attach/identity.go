package attach

import (
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"syscall"

	"rdmafs/internal/nfs/v3/nlm"
	"rdmafs/internal/sys/rundir"
	"rdmafs/internal/sys/userns"
)

// maxIdentityFiles bounds the search for a free one. Mounts beyond it get an identity that is not kept.
const maxIdentityFiles = 256

// identity is the name under which a server keeps this mount's opens and locks. A newcomer with
// the same name cancels them. That is wanted only after a crash, to free the dead mount's locks at once.
//
// So the name comes from a random token in a file that the mount keeps locked, and removes when it
// ends in good order. Without a file, the token is just random.
type identity struct {
	name string
	// inherited says that a mount which crashed had the name.
	inherited bool
	file      *os.File
}

func (t *Target) claimIdentity() *identity {
	id, token := &identity{}, []byte(rand.Text())
	// One server may be mounted at several ports, and with several versions and flavors, which a server keeps apart.
	purpose := sha256.Sum256(fmt.Append(nil, t.Source, t.Settings.Port, t.Settings.Versions, t.Settings.Security))
	if dir, err := rundir.Own(); err == nil {
		for i := 0; i < maxIdentityFiles && id.file == nil; i++ {
			id.file = lockFile(filepath.Join(dir, fmt.Sprintf("client-%x-%d", purpose[:6], i)))
		}
	}
	if id.file != nil {
		if kept, _ := io.ReadAll(io.LimitReader(id.file, int64(len(token)))); len(kept) == len(token) {
			token, id.inherited = kept, true
		} else {
			_, _ = id.file.WriteAt(token, 0) // Without it the next mount only gets another name.
		}
	}
	// A copy of the file, in the image of a machine or a container, must give another name.
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	unique := sha256.Sum256(fmt.Append(nil, token, boot, host, inodeOf(id.file)))
	id.name = fmt.Sprintf("rdmafs-%.20s-%d-%x", host, userns.RealUID(), unique[:10])
	return id
}

// lockFile returns the file at path, locked, or nil if another process has it.
func lockFile(path string) *os.File {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|syscall.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil
	}
	if syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil {
		// Its last holder may have removed it since it was opened.
		opened, _ := file.Stat()
		if named, err := os.Stat(path); err == nil && os.SameFile(opened, named) {
			return file
		}
	}
	_ = file.Close()
	return nil
}

func inodeOf(file *os.File) (inode [2]uint64) {
	if info, err := file.Stat(); err == nil {
		stat := info.Sys().(*syscall.Stat_t)
		inode = [2]uint64{stat.Dev, stat.Ino}
	}
	return inode
}

// journalOffset is where the lock manager's journal starts in an identity's file, after the token.
const journalOffset = 64

type journalFile struct {
	*io.SectionReader
	*io.OffsetWriter
}

// journal returns storage that the next holder of the name will find, or nil.
func (id *identity) journal() nlm.Storage {
	if id.file == nil {
		return nil
	}
	return journalFile{io.NewSectionReader(id.file, journalOffset, math.MaxInt32), io.NewOffsetWriter(id.file, journalOffset)}
}

// release gives the name up. If the server may still hold state under it, it is left for the next mount.
func (id *identity) release(stateRemains bool) {
	if id.file == nil {
		return
	}
	if !stateRemains {
		_ = os.Remove(id.file.Name())
	}
	_ = id.file.Close()
}
