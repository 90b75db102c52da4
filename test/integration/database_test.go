package integration

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

const boltPage = 4096

func (f *fixture) database() string { return filepath.Join(f.holdfast.StateDir, "cache.db") }

func (f *fixture) readDatabase() []byte {
	f.t.Helper()
	content, err := os.ReadFile(f.database())
	check(f.t, err)
	return content
}

// editDatabase changes the file for good, while Holdfast is stopped.
func (f *fixture) editDatabase(edit func([]byte) []byte) {
	f.t.Helper()
	content := edit(f.readDatabase())
	file, err := os.Create(f.database())
	check(f.t, err)
	_, err = file.Write(content)
	check(f.t, errors.Join(err, file.Sync(), file.Close()))
}

// breakFreelist damages the file's structure, and no value.
func breakFreelist(file []byte) []byte {
	const freelistField = 48
	for meta := range 2 {
		page := binary.NativeEndian.Uint64(file[meta*boltPage+freelistField:])
		clear(file[page*boltPage:][:boltPage])
	}
	return file
}

// itemOffsets returns where the key of a stored object lies in the file. The object must be over 2 KB.
func (f *fixture) itemOffsets(file []byte, name string) (offsets []int) {
	f.t.Helper()
	const probed = 2000
	key := []byte(f.ns + "/" + name)
	for at := range len(file) - probed {
		// A branch page may hold the key too, but with no sealed value behind it.
		if bytes.HasPrefix(file[at:], key) && bytes.Count(file[at:at+probed], []byte{0}) < 100 {
			offsets = append(offsets, at)
		}
	}
	if offsets == nil {
		f.t.Fatalf("the database does not hold %s", key)
	}
	return offsets
}

// damageItem gives damage the file from the key of a stored object onwards.
func (f *fixture) damageItem(name string, damage func(item []byte)) {
	f.t.Helper()
	f.editDatabase(func(file []byte) []byte {
		for _, at := range f.itemOffsets(file, name) {
			damage(file[at:])
		}
		return file
	})
}

// inValue is a distance from an item's key that falls inside its sealed value.
const inValue = 200

func flipValueBit(item []byte) { item[inValue] ^= 1 }

func (f *fixture) wantRelayingWithoutACache(words ...string) {
	f.t.Helper()
	f.operator.warm(f.configMaps())
	f.admin("/readyz")
	cache := f.status().Cache
	wantEqual(f.t, "the cache's availability", cache.Available, false)
	wantWords(f.t, cache.Problem, words...)
	wantWords(f.t, f.holdfast.Log(), words...)
	f.cut()
	f.operator.get(f.configMaps()).wantRefused()
	f.reconnect()
}

// awaitCache waits until Holdfast has taken its database back into use.
func (f *fixture) awaitCache() {
	f.t.Helper()
	eventually(f.t, func() error {
		status, err := f.holdfast.Status()
		return errors.Join(err, equal("the cache's availability", status.Cache.Available, true))
	})
	// Its old connections have been closed.
	f.operator = f.as(f.cluster.Admin)
}

// startWithTwoViews stores a view of many pages and a small one, stops Holdfast and cuts the link.
func startWithTwoViews(t *testing.T) (f *fixture, large, small string) {
	t.Helper()
	f = start(t)
	for i := range 30 {
		f.put("item-"+strconv.Itoa(i), strings.Repeat("x", 3000))
	}
	large, small = f.configMaps(), f.path("serviceaccounts")
	f.operator.warm(small)
	f.settle()
	f.operator.warm(large)
	check(t, f.holdfast.Stop())
	f.cut()
	return f, large, small
}

func TestDamagedStructureIsSetAsideAndViewsAreKept(t *testing.T) {
	t.Parallel()
	f, large, small := startWithTwoViews(t)
	f.editDatabase(breakFreelist)
	damaged := f.readDatabase()
	f.boot().wantCurrent(f.operator, large)
	f.wantCurrent(f.operator, small)
	wantEqual(t, "the damage found", f.status().Cache.Damaged, 1)
	aside, err := os.ReadFile(f.database() + ".damaged")
	check(t, errors.Join(err, equal("that the file set aside is the damaged one", bytes.Equal(aside, damaged), true)))
}

func TestDamagedViewIsRefusedAndThenRefilled(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(item []byte){
		"a bit of a value": flipValueBit,
		"a bit of a key":   func(item []byte) { item[0] ^= 1 },
		"two zeroed pages": func(item []byte) { clear(item[:2*boltPage]) },
	}, func(t *testing.T, damage func([]byte)) {
		f, large, small := startWithTwoViews(t)
		f.damageItem("item-17", damage)
		f.boot().operator.get(large).wantRefused()
		f.wantCurrent(f.operator, small)
		wantEqual(t, "that damage is reported", f.status().Cache.Damaged > 0, true)
		f.reconnect()
		f.settle()
		f.cut()
		f.wantCurrent(f.operator, large)
	})
}

func TestAnyDamageGivesTheWholeListOrAnError(t *testing.T) {
	t.Parallel()
	f, large, small := startWithTwoViews(t)
	d, sound := newDice(t, 106), f.readDatabase()
	used := len(bytes.TrimRight(sound, "\x00"))
	damages := []func([]byte) []byte{
		func([]byte) []byte { return nil },
		func([]byte) []byte { return []byte(strings.Repeat("not a database", 1000)) },
		func(file []byte) []byte { return file[:boltPage+100] },
		func(file []byte) []byte { return file[:used/2] },
		func(file []byte) []byte { clear(file[:boltPage]); return file },
		func(file []byte) []byte { clear(file[boltPage : 2*boltPage]); return file },
	}
	certain := len(damages)
	for range 8 {
		damages = append(damages, func(file []byte) []byte {
			// The start of a page holds its structure.
			for range 4 {
				file[d.IntN(used/boltPage)*boltPage+d.IntN(pick(d, 48, boltPage))] ^= 1 << d.IntN(8)
			}
			return file
		})
	}
	for i, damage := range damages {
		f.editDatabase(func([]byte) []byte { return damage(bytes.Clone(sound)) })
		f.boot()
		for _, path := range []string{large, small} {
			if r := f.operator.get(path); r.code != http.StatusServiceUnavailable {
				r.wantSameAs(f.direct.get(path))
			}
		}
		if cache := f.status().Cache; !cache.Available || i < certain && cache.Damaged == 0 {
			t.Fatalf("damage %d: want a working cache that reports it, got %+v", i, cache)
		}
		check(t, f.holdfast.Stop())
	}
}

func (f *fixture) wantDatabaseUntouched(words ...string) {
	f.t.Helper()
	before := f.readDatabase()
	f.boot().wantRelayingWithoutACache(words...)
	check(f.t, f.holdfast.Stop())
	wantEqual(f.t, "that cache.db is unchanged", bytes.Equal(f.readDatabase(), before), true)
}

func TestNewerFormatIsLeftUntouched(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	check(t, f.holdfast.Stop())
	db, err := bolt.Open(f.database(), 0o600, nil)
	check(t, err)
	check(t, errors.Join(db.Update(func(tx *bolt.Tx) error {
		version := binary.BigEndian.AppendUint32(nil, 999)
		return tx.Bucket([]byte("meta")).Put([]byte("format"), binary.BigEndian.AppendUint32(version, crc32.ChecksumIEEE(version)))
	}), db.Close()))
	f.wantDatabaseUntouched("format version 999", "upgrade")
}

func TestWrongOrMissingKeyDestroysNothing(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	key := rand.Text() + rand.Text()
	keyFile := f.writeFile("key", key)
	withoutFlag := f.holdfast.Args
	withFlag := append([]string{"--encryption-key-file", keyFile}, withoutFlag...)
	f.holdfast.Args = withFlag
	f.putAll("a")
	f.boot().operator.warm(f.configMaps())
	check(t, f.holdfast.Stop())
	f.wantNowhereOnDisk(key)

	f.writeFile("key", rand.Text()+rand.Text())
	f.wantDatabaseUntouched("another key", keyFile)
	f.writeFile("key", "short")
	f.wantDatabaseUntouched("at least 32", keyFile)
	f.holdfast.Args = withoutFlag
	f.wantDatabaseUntouched("cache.key", "restore the key")
	f.holdfast.Args = withFlag
	check(t, os.Remove(keyFile))
	f.wantDatabaseUntouched("no such file", keyFile)

	// A key that comes late is picked up without a restart.
	f.cut()
	peer := prepareSite(t, 1)[0]
	own := &siteNode{service: service{fixture: f}, address: strings.Replace(peer.address, peer.ip, "127.0.0.1", 1)}
	own.addFlags("--site-listen", own.address)
	listAsPeers([]*siteNode{own, peer})
	peer.boot()
	f.boot().writeFile("key", key+"\n")
	f.awaitCache()
	// Starting over gives up the site's port and takes it again.
	own.awaitPeers(peer.is("connected"))
	f.wantCurrent(f.operator, f.configMaps())
}

func TestUnusableDatabaseIsTakenUpWhenItIsBack(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	check(t, f.holdfast.Stop())
	// It is on a volume that has yet to be mounted.
	away := filepath.Join(f.dir, "away.db")
	check(t, errors.Join(os.Rename(f.database(), away), os.Mkdir(f.database(), 0o700)))
	f.boot().wantRelayingWithoutACache("cache.db")
	f.cut()
	check(t, f.holdfast.Freeze())
	check(t, errors.Join(os.Remove(f.database()), os.Rename(away, f.database()), f.holdfast.Thaw()))
	f.awaitCache()
	f.wantCurrent(f.operator, f.configMaps())
}
