package store

import (
	"bytes"
	"errors"
	"testing"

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
	damages := map[string]func(key, encrypted []byte) (newKey, newValue []byte){
		"missing": func(_, _ []byte) ([]byte, []byte) { return nil, nil },
		"renamed": func(key, encrypted []byte) ([]byte, []byte) { return append(key, '!'), encrypted },
		"moved":   func(_, encrypted []byte) ([]byte, []byte) { return []byte("zzz"), encrypted },
		"flipped": func(key, encrypted []byte) ([]byte, []byte) { encrypted[len(encrypted)/2]++; return key, encrypted },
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

func (r running) isVerified(set Set) (known bool) {
	must(r.t, r.Read(func(tx *Tx) error {
		known = set.IsVerified(tx)
		return nil
	}))
	return known
}

func TestASetIsVerifiedOnlyWhileNothingHasGoneWrong(t *testing.T) {
	r, set := longSet(t)
	for event, happen := range map[string]func(){
		"damage elsewhere": func() { r.ReportDamage("elsewhere") },
		"a broken page": func() {
			_ = r.Read(func(*Tx) error { return errBrokenPage })
			r.write(func(*Tx) error { return nil })
		},
	} {
		if r.isVerified(set) {
			t.Fatal("a set that was not read is verified")
		}
		if r.wantWhole("long", longItems); !r.isVerified(set) {
			t.Fatal("a set that was read whole is not verified")
		}
		if happen(); r.isVerified(set) {
			t.Errorf("a set is still verified after %s", event)
		}
	}
	r.wantWhole("long", longItems)
	r.fillDisk(func() {})
	if r.Sync(t.Context()); r.isVerified(set) {
		t.Error("a set is still verified after a failed write")
	}
}

func TestBusySetsSortAfterAllOthers(t *testing.T) {
	for range 100 {
		if busy, other := NewBusySet().ID, newSetID(); busy <= other {
			t.Fatalf("the busy set %s sorts before %s", busy, other)
		}
	}
}
