package faultfs

import (
	"bytes"
	"maps"
	"slices"
)

// blockSize is the most that a power cut keeps or loses as one.
const blockSize = 4096

// inode is a file or a folder, both as programs see it and as it was last synced.
type inode struct {
	number uint64
	mode   uint32

	data, syncedData []byte
	unsynced         []edit

	entries, syncedEntries map[string]*inode
}

// edit writes data at an offset. With no data it cuts or extends the file to there.
type edit struct {
	offset int
	data   []byte
}

func (e edit) applyTo(file []byte) []byte {
	end := e.offset + len(e.data)
	file = append(file, make([]byte, max(0, end-len(file)))...)
	if e.data == nil {
		return file[:end]
	}
	copy(file[e.offset:], e.data)
	return file
}

func (d *Disk) newInode(mode uint32) *inode {
	d.inodes++
	return &inode{number: d.inodes, mode: mode, entries: map[string]*inode{}, syncedEntries: map[string]*inode{}}
}

func (i *inode) edit(e edit) {
	i.data = e.applyTo(i.data)
	i.unsynced = append(i.unsynced, e)
}

func (i *inode) write(offset int, data []byte) {
	for block := range slices.Chunk(bytes.Clone(data), blockSize) {
		i.edit(edit{offset, block})
		offset += len(block)
	}
}

func (i *inode) sync() {
	for _, e := range i.unsynced {
		i.syncedData = e.applyTo(i.syncedData)
	}
	i.unsynced, i.syncedEntries = nil, maps.Clone(i.entries)
}

// crash goes back to what was synced, and to whatever else happened to reach the disk.
func (i *inode) crash(reached func() bool) {
	i.unsynced = slices.DeleteFunc(i.unsynced, func(edit) bool { return !reached() })
	if !reached() {
		i.entries = i.syncedEntries
	}
	i.sync()
	i.data = bytes.Clone(i.syncedData)
	for _, name := range slices.Sorted(maps.Keys(i.entries)) {
		i.entries[name].crash(reached)
	}
}
