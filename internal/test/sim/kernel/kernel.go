// Package kernel is a model of Linux's side of FUSE: names, attributes and pages, and the locks that it holds during requests.
//
// It follows fs/fuse and fs/namei.c, without the write-back cache. Its code runs under one mutex, which is given up
// for each request and each wait, so what lies between two of those is one step.
package kernel

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"rdmafs/internal/sys/memory"
	"rdmafs/internal/sys/process"
	"rdmafs/internal/test/sim/history"

	gofuse "github.com/hanwen/go-fuse/v2/fuse"
)

// The requests, as linux/fuse.h numbers them.
const (
	opLookup      = 1
	opForget      = 2
	opGetAttr     = 3
	opSetAttr     = 4
	opUnlink      = 10
	opRename      = 12
	opLink        = 13
	opOpen        = 14
	opRead        = 15
	opWrite       = 16
	opRelease     = 18
	opFsync       = 20
	opFlush       = 25
	opInit        = 26
	opOpenDir     = 27
	opReleaseDir  = 29
	opSetLock     = 32
	opWaitForLock = 33
	opCreate      = 35
	opInterrupt   = 36
	opReadDirPlus = 44
)

// Kernel is one machine's, with one mount.
type Kernel struct {
	answer func(request []byte)

	mu      sync.Mutex
	changed sync.Cond
	random  *rand.Rand
	unique  uint64
	replies map[uint64]chan []byte
	// background counts the requests that no process waits for.
	background int
	processes  map[int]*Process

	inodes map[uint64]*inode
	root   *inode
	// version orders the changes to attributes, and evictions counts the inodes that have been forgotten.
	version, evictions uint64
	renaming           lock
}

// New returns a kernel whose pauses depend on random.
func New(random *rand.Rand) *Kernel {
	k := &Kernel{random: random, replies: map[uint64]chan []byte{}, processes: map[int]*Process{}, inodes: map[uint64]*inode{}, version: 1}
	k.changed.L = &k.mu
	k.root = k.newInode(gofuse.FUSE_ROOT_ID)
	return k
}

// Mount greets the daemon. answer takes one request, and returns when it has sent the reply.
func (k *Kernel) Mount(answer func(request []byte)) error {
	defer k.enter()()
	k.answer = answer
	const features = gofuse.CAP_ASYNC_READ | gofuse.CAP_POSIX_LOCKS | gofuse.CAP_ATOMIC_O_TRUNC | gofuse.CAP_BIG_WRITES | gofuse.CAP_FLOCK_LOCKS |
		gofuse.CAP_AUTO_INVAL_DATA | gofuse.CAP_READDIRPLUS | gofuse.CAP_PARALLEL_DIROPS | gofuse.CAP_INIT_EXT | gofuse.CAP_HAS_EXPIRE_ONLY | gofuse.CAP_DIRECT_IO_ALLOW_MMAP
	_, err := request(k, nil, opInit, 0, &gofuse.InitIn{Major: 7, Minor: 40, Flags: features & (1<<32 - 1), Flags2: features >> 32})
	return err
}

// AwaitIdle returns when no request is left in the background.
func (k *Kernel) AwaitIdle() {
	defer k.enter()()
	k.await(func() bool { return k.background == 0 })
}

// enter takes the mutex. Leaving wakes all who wait, since anything may have changed.
func (k *Kernel) enter() (leave func()) {
	k.mu.Lock()
	return k.leave
}

func (k *Kernel) leave() {
	k.changed.Broadcast()
	k.mu.Unlock()
}

func (k *Kernel) await(reached func() bool) {
	if !reached() {
		k.changed.Broadcast()
	}
	for !reached() {
		k.changed.Wait()
	}
}

func (k *Kernel) inBackground(work func()) {
	k.background++
	go func() {
		defer k.enter()()
		work()
		k.background--
	}()
}

// pause is how long a thread takes to get on. Now and then it has lost its processor.
func (k *Kernel) pause() time.Duration {
	if k.random.IntN(40) == 0 {
		return time.Duration(k.random.Int64N(int64(3 * time.Millisecond)))
	}
	return time.Duration(1 + k.random.Int64N(int64(20*time.Microsecond)))
}

func (k *Kernel) sleep(duration time.Duration) {
	k.leave()
	defer k.mu.Lock()
	time.Sleep(duration)
}

// lock is a semaphore that can be shared.
type lock struct {
	sharers int
	taken   bool
}

func (k *Kernel) lock(l *lock) (unlock func()) {
	k.await(func() bool { return !l.taken && l.sharers == 0 })
	l.taken = true
	return func() { l.taken = false }
}

func (k *Kernel) share(l *lock) (unlock func()) {
	k.await(func() bool { return !l.taken })
	l.sharers++
	return func() { l.sharers-- }
}

func bytesOf[T any](fields *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(fields)), unsafe.Sizeof(*fields))
}

// take decodes the start of a message, and returns the rest.
func take[T any](message []byte) (fields T, rest []byte) {
	rest = message[copy(bytesOf(&fields), message):]
	return fields, rest
}

func terminated(name string) []byte { return append([]byte(name), 0) }

// encode fills in the header that the fields begin with.
func encode[T any](k *Kernel, by *Process, op uint32, node uint64, fields *T, tail ...[]byte) (message []byte, unique uint64) {
	k.unique += 2
	message = slices.Concat(append([][]byte{bytesOf(fields)}, tail...)...)
	header := gofuse.InHeader{Length: uint32(len(message)), Opcode: op, Unique: k.unique, NodeId: node}
	if by != nil {
		header.Pid = uint32(by.id)
	}
	copy(message, bytesOf(&header))
	return message, k.unique
}

// request waits for the answer even if the process is killed, as Linux does once the daemon has read a request.
func request[T any](k *Kernel, by *Process, op uint32, node uint64, fields *T, tail ...[]byte) ([]byte, error) {
	if by != nil && by.killed && op != opFlush {
		return nil, syscall.EINTR
	}
	message, unique := encode(k, by, op, node, fields, tail...)
	replied := make(chan []byte, 1)
	k.replies[unique] = replied
	if by != nil {
		by.waitingFor = unique
		defer func() { by.waitingFor = 0 }()
	}
	before, after := k.pause(), k.pause()
	k.leave()
	time.AfterFunc(before, func() { k.answer(message) })
	reply := <-replied
	time.Sleep(after)
	k.mu.Lock()
	header, body := take[gofuse.OutHeader](reply)
	if header.Status != 0 {
		return nil, syscall.Errno(-header.Status)
	}
	return body, nil
}

// tell sends a request that has no answer.
func tell[T any](k *Kernel, op uint32, node uint64, fields *T) {
	message, _ := encode(k, nil, op, node, fields)
	pause := k.pause()
	k.inBackground(func() {
		k.sleep(pause)
		k.leave()
		defer k.mu.Lock()
		k.answer(message)
	})
}

// Reply takes the answer to a request.
func (k *Kernel) Reply(reply []byte) error {
	header, _ := take[gofuse.OutHeader](reply)
	k.mu.Lock()
	defer k.mu.Unlock()
	replied := k.replies[header.Unique]
	if replied == nil {
		return syscall.EINVAL
	}
	delete(k.replies, header.Unique)
	replied <- reply
	return nil
}

// Notify takes an invalidation, and returns when it has been obeyed. Its header is a part of its own.
func (k *Kernel) Notify(parts ...[]byte) {
	defer k.enter()()
	header, _ := take[gofuse.OutHeader](parts[0])
	node, _ := take[uint64](parts[1]) // Each begins with that.
	i := k.inodes[node]
	if i == nil {
		return
	}
	defer k.hold(i)()
	switch -header.Status {
	case gofuse.NOTIFY_INVAL_INODE:
		fields, _ := take[gofuse.NotifyInvalInodeOut](parts[1])
		k.touch(i)
		if fields.Off >= 0 {
			k.dropPages(i, pageRange(uint64(fields.Off), uint64(fields.Length)))
		}
	case gofuse.NOTIFY_STORE_CACHE:
		fields, _ := take[gofuse.NotifyStoreOut](parts[1])
		if fields.Size == 1 { // The size is raised, and the one byte cannot be read.
			k.noteWrite(i, fields.Offset+1)
		} else {
			k.storePages(i, int(fields.Offset/pageSize), history.StampsOf(parts[2]))
		}
	case gofuse.NOTIFY_INVAL_ENTRY:
		fields, name := take[gofuse.NotifyInvalEntryOut](parts[1])
		defer k.lock(&i.lock)()
		if d := i.names[string(name[:fields.NameLen])]; d != nil {
			d.until = time.Time{}
		}
	}
}

// BeingKilled is what /proc would say of a thread.
func (k *Kernel) BeingKilled(thread int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.processes[thread].killed
}

// CreatesNothing reports whether /proc would show a thread in a system call that makes no name.
func (k *Kernel) CreatesNothing(thread int) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.processes[thread].createsNothing
}

// TruncatorOf returns what /proc would show of a thread that truncates. This kernel undoes no write.
func (k *Kernel) TruncatorOf(_ context.Context, thread int) process.Truncator {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.processes[thread].visible {
		return process.ProgramTruncates
	}
	return process.EitherTruncates
}

// SpareMemory is plenty.
func (*Kernel) SpareMemory(int) memory.Spare { return memory.Spare{Free: 1 << 40, Limit: 1 << 40} }
