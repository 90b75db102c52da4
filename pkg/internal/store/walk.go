package store

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"os"
	"slices"
)

// bbolt trusts its pages: a damaged one makes it panic, recurse without end or
// overwrite live data. walker reads the same file with every bound checked.
// It checks a file before bbolt opens or copies it, and salvages one that fails.
type walker struct {
	file   *os.File
	pages  uint64
	seen   []bool
	intact bool
	visit  func(bucket, key, value []byte) error
	// err is visit's, and ends the walk.
	err error
	// buffers holds one page for each level of the descent.
	buffers [maxTreeDepth][]byte
}

// bbolt's file format, version 2.
const (
	pageSize     = 4096
	pageHeader   = 16
	elementSize  = 16
	bucketHeader = 16
	metaSize     = 56
	boltMagic    = 0xED0CDAED

	branchPage   = 0x01
	leafPage     = 0x02
	freelistPage = 0x10
	bucketLeaf   = 0x01

	maxTreeDepth = 32
)

var native = binary.NativeEndian

// walk visits every value that can be reached, and says whether the file's structure is intact.
func walk(path string, visit func(bucket, key, value []byte) error) (intact bool, err error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	return walkFile(file, visit)
}

func walkFile(file *os.File, visit func(bucket, key, value []byte) error) (intact bool, err error) {
	info, err := file.Stat()
	if err != nil {
		return false, err
	}
	w := &walker{file: file, intact: true, visit: visit}
	meta := w.newestMeta()
	if meta == nil {
		return false, nil
	}
	root, freelist, used := native.Uint64(meta[16:]), native.Uint64(meta[32:]), native.Uint64(meta[40:])
	w.pages = min(used, uint64(info.Size())/pageSize)
	w.intact = w.intact && w.pages == used
	w.seen = make([]bool, w.pages)
	w.tree(w.page(root, 0), &treeWalk{}, 0)
	w.freelist(freelist)
	return w.intact, w.err
}

func (w *walker) newestMeta() []byte {
	var newest []byte
	for id := range int64(2) {
		meta := make([]byte, metaSize+8)
		_, err := w.file.ReadAt(meta, id*pageSize+pageHeader)
		sum := fnv.New64a()
		sum.Write(meta[:metaSize])
		if err != nil || native.Uint32(meta) != boltMagic || native.Uint64(meta[metaSize:]) != sum.Sum64() {
			w.intact = false
		} else if newest == nil || native.Uint64(meta[48:]) > native.Uint64(newest[48:]) {
			newest = meta
		}
	}
	return newest
}

// markSeen reports whether the page exists and nothing else has referred to it.
func (w *walker) markSeen(id uint64) bool {
	if id < 2 || id >= w.pages || w.seen[id] {
		return false
	}
	w.seen[id] = true
	return true
}

// page returns a page with its overflow, or nil.
func (w *walker) page(id uint64, depth int) []byte {
	if depth >= maxTreeDepth || !w.markSeen(id) {
		return nil
	}
	page := slices.Grow(w.buffers[depth][:0], pageSize)[:pageSize]
	if _, err := w.file.ReadAt(page, int64(id)*pageSize); err != nil || native.Uint64(page) != id {
		return nil
	}
	overflow := uint64(native.Uint32(page[12:]))
	if id+overflow >= w.pages {
		return nil
	}
	for i := range overflow {
		w.intact = w.markSeen(id+1+i) && w.intact
	}
	page = append(page, make([]byte, overflow*pageSize)...)
	w.buffers[depth] = page
	if _, err := w.file.ReadAt(page[pageSize:], int64(id+1)*pageSize); err != nil {
		return nil
	}
	return page
}

// treeWalk is the state of one bucket's descent. The root bucket has no name.
type treeWalk struct {
	bucket []byte
	// floor is the least that the next key may be.
	floor []byte
}

func (w *walker) tree(page []byte, t *treeWalk, depth int) {
	if len(page) < pageHeader {
		w.intact = false
		return
	}
	kind, count := native.Uint16(page[8:]), int(native.Uint16(page[10:]))
	if kind != leafPage && (kind != branchPage || count == 0) || pageHeader+count*elementSize > len(page) {
		w.intact = false
		return
	}
	for i := 0; i < count && w.err == nil; i++ {
		element := page[pageHeader+i*elementSize:]
		if kind == leafPage {
			w.leaf(element, t, depth)
			continue
		}
		key := slice(element, native.Uint32(element), native.Uint32(element[4:]), 0)
		t.floor = append(t.floor[:0], w.ordered(key, t)...)
		w.tree(w.page(native.Uint64(element[8:]), depth+1), t, depth+1)
	}
}

func (w *walker) ordered(key []byte, t *treeWalk) []byte {
	if len(key) == 0 || bytes.Compare(key, t.floor) < 0 {
		w.intact = false
	}
	return key
}

func (w *walker) leaf(element []byte, t *treeWalk, depth int) {
	flags, keySize := native.Uint32(element), native.Uint32(element[8:])
	pair := slice(element, native.Uint32(element[4:]), keySize, native.Uint32(element[12:]))
	if pair == nil || keySize == 0 {
		w.intact = false
		return
	}
	key, value := w.ordered(pair[:keySize], t), pair[keySize:]
	t.floor = append(append(t.floor[:0], key...), 0)
	switch {
	case t.bucket != nil && flags == 0:
		w.err = w.visit(t.bucket, key, value)
	case t.bucket != nil || flags != bucketLeaf || len(value) < bucketHeader:
		w.intact = false
	case native.Uint64(value) == 0:
		// A small bucket's one page lies inside its value.
		w.tree(value[bucketHeader:], &treeWalk{bucket: key}, depth)
	default:
		w.tree(w.page(native.Uint64(value), depth+1), &treeWalk{bucket: key}, depth+1)
	}
}

func slice(from []byte, offset, first, second uint32) []byte {
	end := uint64(offset) + uint64(first) + uint64(second)
	if end > uint64(len(from)) {
		return nil
	}
	return from[offset:end]
}

func (w *walker) freelist(id uint64) {
	page := w.page(id, 0)
	if page == nil || native.Uint16(page[8:]) != freelistPage {
		w.intact = false
		return
	}
	ids, count := page[pageHeader:], uint64(native.Uint16(page[10:]))
	if count == 0xFFFF {
		ids, count = ids[8:], native.Uint64(ids)
	}
	if count > uint64(len(ids))/8 {
		w.intact = false
		return
	}
	for i := range count {
		w.intact = w.markSeen(native.Uint64(ids[i*8:])) && w.intact
	}
}
