// Package faultfs is a FUSE file system in memory that can fill up, stall, fail
// and lose power. It keeps no more than POSIX promises: a file's contents last
// once the file is synced, and its name once its folder is.
package faultfs

import (
	"math/rand/v2"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Op is a kind of call that changes the disk.
type Op int

// The kinds of change.
const (
	// Write changes a file's contents or size.
	Write Op = iota
	// Sync syncs a file or a folder.
	Sync
	// Name creates, links, renames or removes.
	Name
)

// Fault is asked before each change, and fails it by returning other than 0. It may block.
type Fault func(Op) syscall.Errno

// Disk is one mounted file system.
type Disk struct {
	dir    string
	server *fuse.Server

	mu     sync.Mutex
	root   *inode
	inodes uint64
	fault  Fault
	full   bool
	off    bool
}

// Mount puts an empty disk on a folder. The caller must Unmount it.
func Mount(dir string) (*Disk, error) {
	d := &Disk{dir: dir}
	d.root = d.newInode(syscall.S_IFDIR | 0o700)
	return d, d.mount()
}

func (d *Disk) mount() (err error) {
	d.server, err = fs.Mount(d.dir, &node{disk: d, inode: d.root}, &fs.Options{
		MountOptions: fuse.MountOptions{Name: "faultfs", DisableXAttrs: true},
	})
	return err
}

// Unmount fails while a process has a file open.
func (d *Disk) Unmount() error { return d.server.Unmount() }

// Inject replaces the fault. nil means none.
func (d *Disk) Inject(fault Fault) { d.update(func() { d.fault = fault }) }

// SetFull says whether whatever needs a new block fails with ENOSPC. Overwriting still works.
func (d *Disk) SetFull(full bool) { d.update(func() { d.full = full }) }

// PowerOff makes every later change fail.
func (d *Disk) PowerOff() { d.update(func() { d.off = true }) }

// PowerOn mounts what a power cut left, with the kernel's cache gone. All that
// was not synced is lost, or with luck not nil, a random part of it.
func (d *Disk) PowerOn(luck *rand.Rand) error {
	if err := d.Unmount(); err != nil {
		return err
	}
	d.update(func() {
		d.root.crash(func() bool { return luck != nil && luck.IntN(2) == 0 })
		d.off, d.fault = false, nil
	})
	return d.mount()
}

func (d *Disk) update(change func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	change()
}

// change applies one change, unless a fault forbids it.
func (d *Disk) change(op Op, apply func() syscall.Errno) syscall.Errno {
	var fault Fault
	if d.update(func() { fault = d.fault }); fault != nil {
		if errno := fault(op); errno != 0 {
			return errno
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.off {
		return syscall.EIO
	}
	return apply()
}
