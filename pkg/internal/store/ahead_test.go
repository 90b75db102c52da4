package store

import (
	"bytes"
	"errors"
	"os"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/wire"
)

const longItems = 1500

func longSet(t *testing.T) (running, Set) {
	r := run(t, optionsIn(t.TempDir()))
	set := r.fill("long", longItems)
	if set.Bytes < aheadAbove+batchesAhead*batchBytes {
		t.Fatalf("%d bytes are too few to go round the batches", set.Bytes)
	}
	return r, set
}

func TestALongScanIsInOrderAndCanStopAnywhere(t *testing.T) {
	r, set := longSet(t)
	enough := errors.New("enough")
	for _, stopAt := range []int{1, longItems / 2, longItems, longItems + 1} {
		seen := 0
		err := r.Read(func(tx *Tx) error {
			return set.Scan(tx, func(key []byte, item wire.Item) error {
				if string(key) != keyAt(seen) || item.Encoding != wire.JSON || !bytes.Equal(item.Raw, itemAt(seen).Raw) {
					t.Errorf("item %d is %s, %.30q", seen, key, item.Raw)
				}
				if seen++; seen == stopAt {
					return enough
				}
				return nil
			})
		})
		if seen != min(stopAt, longItems) || errors.Is(err, enough) != (stopAt <= longItems) || stopAt > longItems && err != nil {
			t.Errorf("a scan to stop at %d saw %d items, and gave %v", stopAt, seen, err)
		}
	}
}

func TestALongScanFindsDamageAnywhere(t *testing.T) {
	flip := func(sealed []byte) []byte {
		sealed = bytes.Clone(sealed)
		sealed[len(sealed)/2]++
		return sealed
	}
	for _, at := range []int{0, longItems / 2, longItems - 1} {
		for _, missing := range []bool{false, true} {
			r, set := longSet(t)
			r.write(func(tx *Tx) error {
				bucket, key := set.bucket(tx), []byte(keyAt(at))
				if tx.dirty = true; missing {
					return bucket.Delete(key)
				}
				return bucket.Put(key, flip(bucket.Get(key)))
			})
			if n, err := r.count("long"); !errors.Is(err, ErrDamaged) || !missing && n > at {
				t.Errorf("with item %d damaged (missing: %t), a scan saw %d and gave %v", at, missing, n, err)
			}
		}
	}
}

// The fault is in another goroutine than the one that Read guards.
func TestAFileCutShortUnderABatchIsAnError(t *testing.T) {
	r, set := longSet(t)
	must(t, r.Read(func(tx *Tx) error {
		key, sealed := set.bucket(tx).Cursor().Last()
		b, name := &batch{pairs: []pair{{key, sealed}}, size: len(sealed)}, set.name()
		must(t, os.Truncate(r.options.Path, 2*pageSize))
		b.start(r.sealer, name)
		if err := b.deliver(func([]byte, wire.Item) error { return nil }); !errors.Is(err, ErrDamaged) {
			t.Errorf("the batch gave %v", err)
		}
		return nil
	}))
}
