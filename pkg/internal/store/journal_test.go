package store

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// hasDecrypted reports whether the transaction has read any value.
func hasDecrypted(tx *Tx) bool { return tx.plain != nil }

// absence returns what VerifyAbsence says in a new transaction, and whether it read any item.
func (r running) absence(set Set, key string) (scanned bool, err error) {
	err = r.Read(func(tx *Tx) error {
		defer func() { scanned = hasDecrypted(tx) }()
		return set.VerifyAbsence(tx, key)
	})
	return scanned, err
}

func (r running) wantAbsentWithoutAScan(set Set, key string) {
	r.t.Helper()
	if scanned, err := r.absence(set, key); scanned || err != nil {
		r.t.Fatalf("the absence of %s: scanned %t, error %v", key, scanned, err)
	}
}

// wantNotAbsent asks about a key that the set holds, as a reader does from whom damage hides it.
func (r running) wantNotAbsent(set Set, key string) {
	r.t.Helper()
	if _, err := r.absence(set, key); !errors.Is(err, ErrDamaged) {
		r.t.Fatalf("%s is held, and its absence gave %v", key, err)
	}
}

// indexedSet returns a set whose keys have been verified.
func indexedSet(t *testing.T) (running, Set) {
	r, set := longSet(t)
	if scanned, err := r.absence(set, "none"); !scanned || err != nil {
		t.Fatalf("the first absence: scanned %t, error %v", scanned, err)
	}
	return r, set
}

func TestAbsenceTakesOneScanHoweverTheSetChanges(t *testing.T) {
	r, set := indexedSet(t)
	for round := range 3 {
		r.write(func(tx *Tx) (err error) {
			for i := round * 400; i < (round+1)*400; i++ {
				err = errors.Join(err, deleteItem(tx, &set, keyAt(i)), putItem(tx, &set, keyAt(longItems+i), itemAt(0)),
					putItem(tx, &set, keyAt(longItems-1), itemAt(0)))
			}
			return err
		})
		r.wantAbsentWithoutAScan(set, "none")
		r.wantAbsentWithoutAScan(set, keyAt(round*400))
		r.wantNotAbsent(set, keyAt(longItems+round*400))
		r.wantNotAbsent(set, keyAt(longItems-1))
	}
}

func TestAbsenceIsThatOfTheReadersOwnSnapshot(t *testing.T) {
	r, old := indexedSet(t)
	set := old
	must(t, r.Read(func(reader *Tx) error {
		r.write(func(tx *Tx) error {
			return errors.Join(deleteItem(tx, &set, keyAt(7)), putItem(tx, &set, "new", itemAt(0)))
		})
		if err := errors.Join(old.VerifyAbsence(reader, "new"), old.VerifyAbsence(reader, "none")); err != nil || hasDecrypted(reader) {
			t.Errorf("absences in the old snapshot: scanned %t, error %v", hasDecrypted(reader), err)
		}
		if err := old.VerifyAbsence(reader, keyAt(7)); !errors.Is(err, ErrDamaged) {
			t.Errorf("the old snapshot holds the deleted key, and its absence gave %v", err)
		}
		return nil
	}))
	r.wantAbsentWithoutAScan(set, keyAt(7))
	r.wantNotAbsent(set, "new")
}

func TestWritesDuringTheFirstScanAreNotMissed(t *testing.T) {
	r, old := longSet(t)
	set := old
	must(t, r.Read(func(reader *Tx) error {
		old.journal(reader)
		r.write(func(tx *Tx) error {
			return errors.Join(deleteItem(tx, &set, keyAt(7)), putItem(tx, &set, "new", itemAt(0)))
		})
		return old.VerifyAbsence(reader, "none")
	}))
	r.wantAbsentWithoutAScan(set, keyAt(7))
	r.wantNotAbsent(set, "new")
}

func TestAnUndoneWriteProvesNoAbsence(t *testing.T) {
	r, set := indexedSet(t)
	r.write(func(tx *Tx) error {
		undone := set
		return errors.Join(deleteItem(tx, &undone, keyAt(7)), putItem(tx, &undone, "new", itemAt(0)), errEnough)
	})
	for range 2 {
		r.wantNotAbsent(set, keyAt(7))
		r.wantAbsentWithoutAScan(set, "new")
		r.write(func(tx *Tx) error { return putItem(tx, &set, keyAt(8), itemAt(0)) })
	}
}

func TestAHiddenKeyIsDamageAndNotAnAbsence(t *testing.T) {
	for name, start := range map[string]func(*testing.T) (running, Set){"before the first scan": longSet, "after it": indexedSet} {
		t.Run(name, func(t *testing.T) {
			r, set := start(t)
			r.write(func(tx *Tx) error {
				bucket, key := set.bucket(tx), []byte(keyAt(7))
				encrypted := bytes.Clone(bucket.Get(key))
				tx.dirty = true
				return errors.Join(bucket.Delete(key), bucket.Put([]byte("key-0007!"), encrypted))
			})
			r.wantNotAbsent(set, keyAt(7))
			// The writer cannot find it either, so it is still counted.
			r.write(func(tx *Tx) error { return deleteItem(tx, &set, keyAt(7)) })
			r.wantNotAbsent(set, keyAt(7))
		})
	}
}

// changes returns the keys that ScanChanges visits, with a minus before each deleted one.
func (r running) changes(set, since Set) (keys []string, whole bool) {
	r.t.Helper()
	must(r.t, r.Read(func(tx *Tx) (err error) {
		whole, err = set.ScanChanges(tx, since, func(key string, item wire.Item) {
			if item.Raw == nil {
				key = "-" + key
			}
			keys = append(keys, key)
		})
		return err
	}))
	return keys, whole
}

func TestScanChangesVisitsWhatChangedOrElseEverything(t *testing.T) {
	r, set := longSet(t)
	if keys, whole := r.changes(set, Set{}); !whole || len(keys) != longItems {
		t.Fatalf("the first scan visited %d keys, whole: %t", len(keys), whole)
	}
	seen := set
	r.write(func(tx *Tx) error {
		return errors.Join(putItem(tx, &set, keyAt(9), itemAt(0)), deleteItem(tx, &set, keyAt(7)), putItem(tx, &set, keyAt(9), itemAt(1)))
	})
	if keys, whole := r.changes(set, seen); whole || !slices.Equal(keys, []string{"-" + keyAt(7), keyAt(9)}) {
		t.Fatalf("two changes gave %d keys, whole: %t", len(keys), whole)
	}
	r.write(func(tx *Tx) (err error) {
		for range 2 * journalLength {
			err = errors.Join(err, putItem(tx, &set, keyAt(9), itemAt(0)))
		}
		return err
	})
	if keys, whole := r.changes(set, seen); !whole || len(keys) != longItems-1 {
		t.Fatalf("past the journal's length, the scan visited %d keys, whole: %t", len(keys), whole)
	}
}

func TestJournalsGoWithTheirSets(t *testing.T) {
	r, dropped := indexedSet(t)
	var set Set
	must(t, r.Read(func(reader *Tx) error {
		set = r.fill("long", longItems)
		if r.journals.get(dropped.ID) != nil {
			t.Error("a dropped set has kept its journal")
		}
		return dropped.VerifyAbsence(reader, "none")
	}))
	_, err := r.absence(set, "none")
	if must(t, err); r.journals.get(dropped.ID) != nil {
		t.Error("the journal that a late reader began has stayed")
	}
}
