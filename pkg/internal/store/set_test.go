package store

import (
	"bytes"
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const longItems = 1500

func longSet(t *testing.T) (running, Set) {
	r := run(t, optionsIn(t.TempDir()))
	set := r.fill("long", longItems)
	if set.Bytes < 3*largeBytes {
		t.Fatalf("%d bytes are too few", set.Bytes)
	}
	return r, set
}

var errEnough = errors.New("enough")

// pageThrough returns how many items it was given, having checked each.
func (r running) pageThrough(set Set, limit int) (seen int, err error) {
	for after := "a"; ; after = keyAt(seen - 1) {
		err := r.Read(func(tx *Tx) error {
			return set.ScanAfter(tx, after, func(key []byte, item wire.Item) error {
				if string(key) != keyAt(seen) || !bytes.Equal(item.Raw, itemAt(seen).Raw) {
					r.t.Fatalf("item %d is %s, %.30q", seen, key, item.Raw)
				}
				if seen++; seen%limit == 0 {
					return errEnough
				}
				return nil
			})
		})
		if !errors.Is(err, errEnough) {
			return seen, err
		}
	}
}

func TestPagesAddUpToTheSet(t *testing.T) {
	r, set := longSet(t)
	for _, limit := range []int{13, 500, longItems, longItems + 1} {
		if seen, err := r.pageThrough(set, limit); seen != longItems || err != nil {
			t.Errorf("pages of %d gave %d items and %v", limit, seen, err)
		}
	}
	changed := r.fill("long", longItems/2)
	if seen, err := r.pageThrough(changed, 100); seen != longItems/2 || err != nil {
		t.Errorf("after a change, pages gave %d items and %v", seen, err)
	}
}

func TestPagesNeverSkipDamage(t *testing.T) {
	damages := map[string]func(key, sealed []byte) (newKey, newValue []byte){
		"missing": func(_, _ []byte) ([]byte, []byte) { return nil, nil },
		"renamed": func(key, sealed []byte) ([]byte, []byte) { return append(key, '!'), sealed },
		"moved":   func(_, sealed []byte) ([]byte, []byte) { return []byte("zzz"), sealed },
		"flipped": func(key, sealed []byte) ([]byte, []byte) { sealed[len(sealed)/2]++; return key, sealed },
	}
	for name, damage := range damages {
		for _, indexed := range []bool{false, true} {
			r, set := longSet(t)
			if indexed {
				_, err := r.pageThrough(set, longItems)
				must(t, err)
			}
			r.write(func(tx *Tx) error {
				bucket, key := set.bucket(tx), []byte(keyAt(longItems/2))
				newKey, newValue := damage(key, bytes.Clone(bucket.Get(key)))
				if tx.dirty = true; newKey == nil {
					return bucket.Delete(key)
				}
				return errors.Join(bucket.Delete(key), bucket.Put(newKey, newValue))
			})
			if seen, err := r.pageThrough(set, 50); !errors.Is(err, ErrDamaged) {
				t.Errorf("with an item %s (indexed before: %t), pages gave %d items and %v", name, indexed, seen, err)
			}
		}
	}
}

func (r running) isMeasured(set Set) (known bool) {
	must(r.t, r.Read(func(tx *Tx) error {
		_, known = set.Measure(tx)
		return nil
	}))
	return known
}

func TestASetIsMeasuredOnlyWhileNothingHasGoneWrong(t *testing.T) {
	r, set := longSet(t)
	for event, happen := range map[string]func(){
		"damage elsewhere": func() { r.ReportDamage("elsewhere") },
		"a broken page": func() {
			_ = r.Read(func(*Tx) error { return errBrokenPage })
			r.write(func(*Tx) error { return nil })
		},
	} {
		if r.isMeasured(set) {
			t.Fatal("a set that was not read is measured")
		}
		if r.wantWhole("long", longItems); !r.isMeasured(set) {
			t.Fatal("a set that was read whole is not measured")
		}
		if happen(); r.isMeasured(set) {
			t.Errorf("a set is still measured after %s", event)
		}
	}
	r.wantWhole("long", longItems)
	r.Submit(Change{Apply: func(*Tx) error { return errors.New("disk full") }})
	if r.Sync(t.Context()); r.isMeasured(set) {
		t.Error("a set is still measured after a failed write")
	}
}

func TestASetKnowsTheSizeOfItsList(t *testing.T) {
	r := run(t, optionsIn(t.TempDir()))
	rapid.Check(t, func(rt *rapid.T) {
		tx := &Tx{store: r.Store}
		must(t, tx.begin())
		defer tx.end(false)
		var set Set
		items, encodings := map[string]wire.Item{}, map[wire.Encoding]bool{}
		for range rapid.IntRange(1, 30).Draw(rt, "steps") {
			key := keyAt(rapid.IntRange(0, 3).Draw(rt, "key"))
			// These are the sizes at which a length prefix grows.
			size := rapid.SampledFrom([]int{0, 1, 127, 128, 16383, 16384}).Draw(rt, "size")
			encoding := rapid.SampledFrom([]wire.Encoding{wire.Protobuf, wire.Protobuf, wire.JSON}).Draw(rt, "encoding")
			if delete(items, key); size == 0 {
				must(t, set.Delete(tx, key))
			} else {
				items[key], encodings[encoding] = wire.Item{Encoding: encoding, Raw: make([]byte, size)}, true
				must(t, set.Put(tx, key, items[key]))
			}
			joiner, want := wire.ListJoiner{Encoding: set.Encoding}, 0
			for _, item := range items {
				if want += joiner.ItemSize(len(item.Raw)); set.Encoding != item.Encoding && (set.Encoding != 0 || len(encodings) == 1) {
					rt.Fatalf("the set says encoding %d, and has an item in %d", set.Encoding, item.Encoding)
				}
			}
			if set.Encoding != 0 && set.ListBytes != int64(want) {
				rt.Fatalf("the set says %d bytes, and has %d", set.ListBytes, want)
			}
		}
	})
}
