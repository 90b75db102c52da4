package faultfs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// node shows an inode to the kernel, for the length of one mount.
type node struct {
	fs.Inode
	disk  *Disk
	inode *inode
}

var _ interface {
	fs.NodeLookuper
	fs.NodeReaddirer
	fs.NodeGetattrer
	fs.NodeSetattrer
	fs.NodeOpener
	fs.NodeReader
	fs.NodeWriter
	fs.NodeFsyncer
	fs.NodeCreater
	fs.NodeMkdirer
	fs.NodeLinker
	fs.NodeRenamer
	fs.NodeUnlinker
} = (*node)(nil)

func (i *inode) describe(out *fuse.Attr) {
	out.Mode, out.Size, out.Nlink = i.mode, uint64(len(i.data)), 1
}

func (n *node) show(ctx context.Context, i *inode, out *fuse.EntryOut) *fs.Inode {
	i.describe(&out.Attr)
	return n.NewInode(ctx, &node{disk: n.disk, inode: i}, fs.StableAttr{Mode: i.mode & syscall.S_IFMT, Ino: i.number})
}

func (n *node) Lookup(ctx context.Context, name string, out *fuse.EntryOut) (child *fs.Inode, errno syscall.Errno) {
	errno = syscall.ENOENT
	n.disk.update(func() {
		if i := n.inode.entries[name]; i != nil {
			child, errno = n.show(ctx, i, out), 0
		}
	})
	return child, errno
}

func (n *node) Readdir(context.Context) (fs.DirStream, syscall.Errno) {
	var entries []fuse.DirEntry
	n.disk.update(func() {
		for name, i := range n.inode.entries {
			entries = append(entries, fuse.DirEntry{Name: name, Mode: i.mode, Ino: i.number})
		}
	})
	return fs.NewListDirStream(entries), 0
}

func (n *node) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	n.disk.update(func() { n.inode.describe(&out.Attr) })
	return 0
}

func (n *node) Setattr(_ context.Context, _ fs.FileHandle, in *fuse.SetAttrIn, out *fuse.AttrOut) syscall.Errno {
	return n.disk.change(Write, func() syscall.Errno {
		if size, ok := in.GetSize(); ok {
			if n.lacksRoom(int(size)) {
				return syscall.ENOSPC
			}
			n.inode.edit(edit{offset: int(size)})
		}
		if mode, ok := in.GetMode(); ok {
			n.inode.mode = n.inode.mode&syscall.S_IFMT | mode
		}
		n.inode.describe(&out.Attr)
		return 0
	})
}

func (n *node) lacksRoom(size int) bool { return n.disk.full && size > len(n.inode.data) }

func (n *node) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) { return nil, 0, 0 }

func (n *node) Read(_ context.Context, _ fs.FileHandle, into []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	n.disk.update(func() { into = into[:copy(into, n.inode.data[min(int(offset), len(n.inode.data)):])] })
	return fuse.ReadResultData(into), 0
}

func (n *node) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	return uint32(len(data)), n.disk.change(Write, func() syscall.Errno {
		if n.lacksRoom(int(offset) + len(data)) {
			return syscall.ENOSPC
		}
		n.inode.write(int(offset), data)
		return 0
	})
}

func (n *node) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	return n.disk.change(Sync, func() syscall.Errno {
		n.inode.sync()
		return 0
	})
}

// add names an inode. The kernel has checked that the name is free.
func (n *node) add(ctx context.Context, name string, get func() *inode, out *fuse.EntryOut) (child *fs.Inode, errno syscall.Errno) {
	errno = n.disk.change(Name, func() syscall.Errno {
		n.inode.entries[name] = get()
		child = n.show(ctx, n.inode.entries[name], out)
		return 0
	})
	return child, errno
}

func (n *node) Create(ctx context.Context, name string, _, mode uint32, out *fuse.EntryOut) (*fs.Inode, fs.FileHandle, uint32, syscall.Errno) {
	child, errno := n.add(ctx, name, func() *inode { return n.disk.newInode(syscall.S_IFREG | mode) }, out)
	return child, nil, 0, errno
}

func (n *node) Mkdir(ctx context.Context, name string, mode uint32, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, func() *inode { return n.disk.newInode(syscall.S_IFDIR | mode) }, out)
}

func (n *node) Link(ctx context.Context, target fs.InodeEmbedder, name string, out *fuse.EntryOut) (*fs.Inode, syscall.Errno) {
	return n.add(ctx, name, func() *inode { return target.(*node).inode }, out)
}

func (n *node) Rename(_ context.Context, name string, parent fs.InodeEmbedder, newName string, _ uint32) syscall.Errno {
	return n.disk.change(Name, func() syscall.Errno {
		parent.(*node).inode.entries[newName] = n.inode.entries[name]
		delete(n.inode.entries, name)
		return 0
	})
}

func (n *node) Unlink(_ context.Context, name string) syscall.Errno {
	return n.disk.change(Name, func() syscall.Errno {
		delete(n.inode.entries, name)
		return 0
	})
}
