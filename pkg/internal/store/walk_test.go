package store

import (
	"bytes"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"
	"pgregory.net/rapid"
)

type values map[[2]string]string

func (v values) add(bucket, key, value []byte) error {
	v[[2]string{string(bucket), string(key)}] = string(value)
	return nil
}

// byBolt reads a file as bbolt does.
func byBolt(path string) (values, error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, PreLoadFreelist: true})
	if err != nil {
		return nil, err
	}
	found := values{}
	return found, errors.Join(db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(name []byte, bucket *bolt.Bucket) error {
			return bucket.ForEach(func(key, value []byte) error { return found.add(name, key, value) })
		})
	}), db.Close())
}

func TestTheWalkerAgreesWithBoltOnIntactFiles(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	rapid.Check(t, func(r *rapid.T) {
		must(t, os.RemoveAll(path))
		db, err := bolt.Open(path, 0o600, &bolt.Options{PageSize: pageSize, NoSync: true, NoGrowSync: true})
		must(t, err)
		defer db.Close()
		for range rapid.IntRange(1, 8).Draw(r, "transactions") {
			name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(r, "bucket")
			from, count := rapid.IntRange(0, 100).Draw(r, "from"), rapid.IntRange(0, 100).Draw(r, "count")
			size := rapid.SampledFrom([]int{-1, 0, 30, 900, 5000}).Draw(r, "size, or -1 to delete")
			must(t, db.Update(func(tx *bolt.Tx) error {
				bucket, err := tx.CreateBucketIfNotExists([]byte(name))
				for i := from; i < from+count && err == nil; i++ {
					if size < 0 {
						err = bucket.Delete([]byte(keyAt(i)))
					} else {
						err = bucket.Put([]byte(keyAt(i)), bytes.Repeat([]byte{byte(i)}, size))
					}
				}
				return err
			}))
		}
		must(t, db.Close())
		want, err := byBolt(path)
		must(t, err)
		got := values{}
		if intact, err := walk(path, got.add); !intact || err != nil || !maps.Equal(got, want) {
			r.Fatalf("intact: %v, error %v, %d values; bbolt has %d", intact, err, len(got), len(want))
		}
	})
}

// FuzzDamagedFile flips bits in one page of the sample, or cuts the file off there.
func FuzzDamagedFile(f *testing.F) {
	sampled, intact := sample(f)
	for page := range uint8(len(intact) / pageSize) {
		// These are in the page's type, count and overflow, its first elements, and its data.
		offsets := []uint16{8, 10, 12, 16, 20, 24, 28, 36, 70, 400}
		if native.Uint64(intact[int(page)*pageSize:]) == uint64(page) {
			for i := range 3 {
				f.Add(page, offsets[(int(page)*3+i)%len(offsets)], uint8(1)<<(page%8))
			}
		}
		if page%16 == 0 {
			f.Add(page, uint16(page), uint8(0))
		}
	}
	f.Fuzz(func(t *testing.T, page uint8, offset uint16, flip uint8) {
		data, at := bytes.Clone(intact), (int(page)*pageSize+int(offset%pageSize))%len(intact)
		if data[at] ^= flip; flip == 0 {
			data = data[:at]
		}
		options := optionsIn(t.TempDir())
		options.KeyFile = sampled.KeyFile
		must(t, os.WriteFile(options.Path, data, 0o600))
		r := run(t, options)
		must(t, r.Stats().Problem)
		// A damaged newest meta page leaves the commit before it.
		if n, err := r.count("large"); err == nil && n != sampleItems && (n != 5 || at >= 2*pageSize) {
			t.Errorf("%d items passed for the whole set", n)
		}
		r.fill("new", 10)
		r.stop()
		run(t, options).wantWhole("new", 10)
	})
}

func TestSalvageKeepsWhatTheDamageDidNotTouch(t *testing.T) {
	options, data := sample(t)
	clear(data[bytes.LastIndex(data, []byte(keyAt(sampleItems-1)))/pageSize*pageSize:][:pageSize])
	must(t, os.WriteFile(options.Path, data, 0o600))
	r := run(t, options)
	r.wantWhole("small", 1)
	if _, err := r.count("large"); !errors.Is(err, ErrDamaged) || r.Stats().Damaged != 1 {
		t.Errorf("got %v, with stats %+v", err, r.Stats())
	}
	if !bytes.Equal(contents(t, options.Path+".damaged"), data) {
		t.Error("the damaged file was not set aside as it was")
	}
}
