package store

import (
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// onDisk reads past the table's buffer.
func onDisk(r running, table *Table[string]) map[string]string {
	rows := map[string]string{}
	table.rows.Load(r.Store, func(key, row string) { rows[key] = row })
	return rows
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestWhenWritesReachTheDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := optionsIn(t.TempDir())
		r := run(t, options)
		table := NewTable[string](r.Store, "rows")
		table.Put("k", "urgent")
		if pass(time.Second); onDisk(r, table)["k"] != "urgent" {
			t.Error("an urgent row took more than a second")
		}
		table.PutLazily("k", "lazy")
		pass(time.Minute)
		if row, _ := table.Get("k"); row != "lazy" || onDisk(r, table)["k"] != "urgent" {
			t.Errorf("a lazy row reads as %q, with %v on disk", row, onDisk(r, table))
		}
		if pass(9 * time.Minute); onDisk(r, table)["k"] != "lazy" {
			t.Error("a lazy row took more than ten minutes")
		}
		table.PutLazily("k", "last")
		r.stop()
		if onDisk(run(t, options), table)["k"] != "last" {
			t.Error("stopping lost a lazy row")
		}
	})
}

func TestAFailedCommitLosesChangesAndRetriesTables(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := run(t, optionsIn(t.TempDir()))
		table := NewTable[string](r.Store, "rows")
		lost := make(chan string, 3)
		table.Put("before", "v")
		r.submit(testOp{apply: func(tx *Tx) error { return table.rows.Put(tx, "plain", "v") }, lost: func() { lost <- "plain" }})
		r.fillDisk(func() { lost <- "failed" })
		table.Put("after", "v")
		if pass(batchInterval); r.Stats().Problem == nil || len(lost) != 2 {
			t.Fatalf("stats %+v, and %d changes were told of their loss", r.Stats(), len(lost))
		}
		pass(2 * retryInterval)
		if rows := onDisk(r, table); len(rows) != 2 || rows["plain"] != "" || r.Stats().Problem != nil {
			t.Errorf("rows %v, stats %+v", rows, r.Stats())
		}
		if len(table.dirty)+len(r.retrying) != 0 {
			t.Errorf("written rows are still buffered: %v, %v", table.dirty, r.retrying)
		}
	})
}

func TestAStuckDiskHoldsUpNoCallerAndBoundedMemory(t *testing.T) {
	r := run(t, optionsIn(t.TempDir()))
	unstick := make(chan struct{})
	defer close(unstick)
	accepted := 100
	for range 100 {
		if !r.Enqueue(testOp{apply: func(*Tx) error { <-unstick; return nil }}, 1<<20) {
			accepted--
		}
	}
	if accepted != maxQueued>>20 {
		t.Errorf("%d MiB wait for the disk, want %d", accepted, maxQueued>>20)
	}
}

func TestCompactionShrinksTheFileUnderReaders(t *testing.T) {
	r := run(t, optionsIn(t.TempDir()))
	r.fill("gone", 1500)
	kept := r.fill("kept", 20)
	r.fill("gone", 0)
	before := r.Stats().FileBytes

	var readers sync.WaitGroup
	for range 3 {
		readers.Go(func() {
			for range 100 {
				r.wantWhole("kept", 20)
			}
		})
	}
	must(t, r.Read(func(tx *Tx) error {
		return errors.Join(r.Compact(t.Context()), r.Compact(t.Context()), kept.Keys(tx, func([]byte) {}))
	}))
	readers.Wait()
	if after := r.Stats().FileBytes; after > before/4 {
		t.Errorf("the file went from %d to %d bytes", before, after)
	}
	r.fill("new", 3)
	r.wantWhole("new", 3)
}
