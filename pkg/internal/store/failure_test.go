package store

import (
	"bytes"
	"errors"
	"log/slog"
	"math"
	"os"
	"strings"
	"testing"
	"testing/synctest"
)

func TestAGoPanicIsLoggedAndIsNotDamage(t *testing.T) {
	var none []error
	bug := func(*Tx) error { return none[0] }
	for name, provoke := range map[string]func(running){
		"in a read": func(r running) {
			if err := r.Read(bug); err == nil || errors.Is(err, ErrDamaged) {
				r.t.Errorf("the read gave %v", err)
			}
		},
		"in a write": func(r running) { r.submit(testOp{apply: bug}) },
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			options := optionsIn(t.TempDir())
			options.Log = slog.New(slog.NewTextHandler(&log, nil))
			r := run(t, options)
			provoke(r)
			r.Sync(t.Context())
			r.stop()
			if r.Stats().Damaged != 0 || r.hasDamagedCopy() {
				t.Errorf("the file was taken for damaged: %+v", r.Stats())
			}
			if !strings.Contains(log.String(), "failure_test.go") {
				t.Errorf("the log has no stack: %s", &log)
			}
		})
	}
}

func TestAnUnreadablePageIsDamageAndTheFileIsSalvaged(t *testing.T) {
	for name, damage := range map[string]func(running){
		"bbolt panics":   func(r running) { r.zeroLastLeaf() },
		"the map faults": func(r running) { must(r.t, os.Truncate(r.options.Path, 2*pageSize)) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options, _ := sample(t)
				r := run(t, options)
				damage(r)
				if _, err := r.count("large"); !errors.Is(err, errBrokenPage) {
					t.Errorf("the read gave %v", err)
				}
				pass(batchInterval)
				if r.Stats().Damaged != 1 || !r.hasDamagedCopy() {
					t.Errorf("the file was not salvaged: %+v", r.Stats())
				}
				r.fill("new", 3)
				r.wantWhole("new", 3)
			})
		})
	}
}

func TestAFailingOperationIsUndoneAndTheRestCommit(t *testing.T) {
	for name, fail := range map[string]func() error{
		"an error": func() error { return errors.New("a bug") },
		"a panic":  func() error { panic("a bug") },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := run(t, optionsIn(t.TempDir()))
				edited, dropped := r.fill("edited", 3), r.fill("dropped", 3)
				table := NewTable[string](r.Store, "rows")
				var lost []string
				var created Set
				put := func(key string) testOp {
					return testOp{
						apply: func(tx *Tx) error { return table.rows.Put(tx, key, "v") },
						lost:  func() { lost = append(lost, key) },
					}
				}
				r.submit(put("before"))
				r.submit(testOp{
					apply: func(tx *Tx) error {
						tx.DropSet(dropped.ID)
						edited := edited
						Rows[string]("rows").SetAtCommit(tx, "before", nil)
						return errors.Join(
							putItem(tx, &edited, keyAt(0), itemAt(7)), putItem(tx, &edited, keyAt(0), itemAt(8)),
							putItem(tx, &edited, keyAt(9), itemAt(9)), deleteItem(tx, &edited, keyAt(1)),
							putItem(tx, &created, keyAt(0), itemAt(0)),
							table.rows.Delete(tx, "before"), table.rows.Put(tx, "partial", "v"), fail())
					},
					lost: func() { lost = append(lost, "failing") },
				})
				r.submit(put("after"))
				r.Sync(t.Context())
				if rows := onDisk(r, table); len(rows) != 2 || rows["before"] != "v" || rows["after"] != "v" {
					t.Errorf("the rows are %v", rows)
				}
				if stats := r.Stats(); len(lost) != 1 || stats.Problem != nil || stats.FailedWrites != 1 {
					t.Errorf("%v were lost, with stats %+v", lost, stats)
				}
				r.wantWhole("edited", 3)
				r.wantWhole("dropped", 3)
				must(t, r.Read(func(tx *Tx) error {
					if created.bucket(tx) != nil {
						t.Error("the failed operation left a set behind")
					}
					return nil
				}))
			})
		})
	}
}

func TestARowThatCannotBeWrittenIsNotRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, optionsIn(t.TempDir()))
		numbers, words := NewTable[float64](r.Store, "numbers"), NewTable[string](r.Store, "words")
		numbers.Put("not JSON", math.Inf(1))
		words.Put("k", "v")
		pass(10 * retryInterval)
		if stats := r.Stats(); stats.FailedWrites != 1 || stats.Pending != 0 || stats.Problem != nil {
			t.Errorf("stats %+v", stats)
		}
		if onDisk(r, words)["k"] != "v" {
			t.Error("another table's row was not written")
		}
	})
}

func TestARowSetAtCommitKeepsItsLastValueAndNeverFailsTheCommit(t *testing.T) {
	r := run(t, optionsIn(t.TempDir()))
	const numbers Rows[float64] = "numbers"
	set := func(key string, value float64) {
		r.submit(testOp{apply: func(tx *Tx) error { numbers.SetAtCommit(tx, key, &value); return nil }})
	}
	set("spoilt", 1)
	r.Sync(t.Context())
	set("spoilt", math.Inf(1))
	set("kept", 1)
	set("kept", 2)
	r.Sync(t.Context())
	rows := map[string]float64{}
	numbers.Load(r.Store, func(key string, row float64) { rows[key] = row })
	if stats := r.Stats(); len(rows) != 1 || rows["kept"] != 2 || stats.FailedWrites != 1 || stats.Problem != nil {
		t.Errorf("rows %v, stats %+v", rows, stats)
	}
}

func TestALongOperationKeepsWhatItCommittedOnTheWay(t *testing.T) {
	r := run(t, optionsIn(t.TempDir()))
	var set, committed Set
	r.write(func(tx *Tx) error {
		for i := 0; committed.Count == 0; i++ {
			if err := errors.Join(putItem(tx, &set, keyAt(i), itemAt(i)), tx.CommitIfLarge()); err != nil {
				return err
			}
			if tx.written == 0 {
				committed = set
			}
		}
		return errors.Join(deleteItem(tx, &set, keyAt(0)), errors.New("a bug"))
	})
	r.write(func(tx *Tx) error { return summaries.Put(tx, "long", committed) })
	r.wantWhole("long", max(1, committed.Count))
}
