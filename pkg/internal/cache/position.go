package cache

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxPositions is how many positions a view keeps that have a digest, and how many that have none.
const maxPositions = 4

// digest stands for a set of keys. It is the sum of their hashes, so a key can be taken out again.
type digest uint64

func digestOf(key string) digest {
	sum := sha256.Sum256([]byte(key))
	return digest(binary.BigEndian.Uint64(sum[:]))
}

// position is where a client was left, and what it had by then. A watch from no version sends its first objects in no
// order, so the resourceVersion that its client resumes from says little. But if a view has the same keys as that
// client, and no object newer than the newest that it was sent, then the client lacks nothing.
type position struct {
	// Watcher stands for the client's user agent and query.
	Watcher digest `json:"watcher"`
	// Last is the version of the last object that was sent, and Bookmark that of a bookmark after it. Clients resume
	// from either.
	Last     wire.RV `json:"last,omitempty"`
	Bookmark wire.RV `json:"bookmark,omitempty"`
	// Plain is set if all that is known is the version, as after a list. It proves nothing. It keeps another process of
	// the same client, which happened to end on that version, from being taken for this one.
	Plain bool `json:"plain,omitempty"`
	// Newest is the highest version among the objects that were sent, and Keys stands for those that were not deleted.
	Newest wire.RV `json:"newest,omitempty"`
	Keys   digest  `json:"keys,omitempty"`
	// Resumed is set once the client has resumed from that version upstream, and has been sent events again. Replayed
	// then stands for the keys that those have left in place.
	Resumed  wire.RV `json:"resumed,omitempty"`
	Replayed digest  `json:"replayed,omitempty"`
}

// keptPosition is a position in a view's header. The family's lock guards it.
type keptPosition struct {
	position
	At onlineTime `json:"at"`
	// open is set while a watch is still moving it.
	open bool
}

func watcherOf(client Client, query request.Query) digest {
	return digestOf(client.UserAgent + " " + rowKey(Key{Query: query}))
}

func (p position) isAt(watcher digest, rv wire.RV) bool {
	return p.Watcher == watcher && rv != 0 && (p.Last == rv || p.Bookmark == rv)
}

func (p position) isEmpty() bool { return p.Last == 0 && p.Bookmark == 0 }

// add notes an event of a watch from no version.
func (p *position) add(eventType wire.EventType, key string, rv wire.RV) {
	p.Last, p.Bookmark, p.Newest = rv, 0, max(p.Newest, rv)
	switch eventType {
	case wire.Added:
		p.Keys += digestOf(key)
	case wire.Deleted:
		p.Keys -= digestOf(key)
	}
}

// keepPosition needs the lock. It reports whether the position is news.
func (f *family) keepPosition(v *view, p *keptPosition) bool {
	p.At = f.catalog.clock.now()
	before := len(v.positions)
	v.positions = slices.DeleteFunc(v.positions, func(old *keptPosition) bool {
		return !old.open && old.position == p.position
	})
	isNew := len(v.positions) == before
	v.positions = append(v.positions, p)
	alike := func(other *keptPosition) bool { return other.Plain == p.Plain }
	count := 0
	for _, other := range v.positions {
		if alike(other) {
			count++
		}
	}
	if count > maxPositions {
		oldest := slices.IndexFunc(v.positions, func(old *keptPosition) bool { return alike(old) && !old.open && old != p })
		if oldest < 0 {
			oldest = slices.IndexFunc(v.positions, alike)
		}
		v.positions = slices.Delete(v.positions, oldest, oldest+1)
	}
	return isNew
}

// keepPlainPosition needs the lock. It costs no write: the view cannot change without its header being written.
func (f *family) keepPlainPosition(v *view, watcher digest, rv wire.RV) {
	if rv != 0 && v.key.Query.Name == "" {
		f.keepPosition(v, &keptPosition{position: position{Watcher: watcher, Last: rv, Plain: true}})
	}
}

// dropIdlePositions is called, with the lock, when a client starts afresh. A process of that client which has stayed
// away for long while the link was up is taken to have ended.
func (f *family) dropIdlePositions(watcher digest) {
	for _, v := range f.lists {
		v.positions = slices.DeleteFunc(v.positions, func(p *keptPosition) bool {
			return p.Watcher == watcher && !p.open && f.catalog.clock.age(p.At) >= claimIdle
		})
	}
}

// positionsAt returns all that a client which resumes from that version may have had. It needs the lock.
func (f *family) positionsAt(watcher digest, rv wire.RV) (found []position) {
	// Offline, it may have been answered from a wider view than its own.
	for _, v := range f.lists {
		for _, p := range v.positions {
			if p.isAt(watcher, rv) && !slices.Contains(found, p.position) {
				found = append(found, p.position)
			}
		}
	}
	return found
}

// ResumesAtPosition reports whether a watch from that version continues one from no version.
func (c *Cache) ResumesAtPosition(client Client, query request.Query, rv wire.RV) bool {
	f := c.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	return slices.ContainsFunc(f.positionsAt(watcherOf(client, query), rv), func(p position) bool { return !p.Plain })
}

// storedPositions returns the positions for the header. It needs the lock.
func (f *family) storedPositions(v *view) (stored []keptPosition) {
	for _, p := range v.positions {
		kept := keptPosition{position: p.position, At: p.At}
		if p.open {
			kept.At = f.catalog.clock.now()
		}
		if !p.isEmpty() {
			stored = append(stored, kept)
		}
	}
	return stored
}

// savePosition has a position written if the snapshot alone would not do after a restart. So a position that follows
// upstream's latest events costs no write. It needs the lock.
func (f *family) savePosition(v *view, p position) {
	if !p.Plain && p.Last != 0 && v.stored != nil && p.Last < v.stored.Since {
		f.catalog.store.EnqueueWithRetry(saveHeader{view: v, urgent: true})
	}
}
