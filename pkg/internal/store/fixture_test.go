package store

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const summaries Rows[Set] = "summaries"

// secret starts every item.
const secret = "hunter2-"

func optionsIn(dir string) Options {
	return Options{
		Path: filepath.Join(dir, "cache.db"), KeyFile: filepath.Join(dir, "key"), CreateKey: true,
		MaxSize: 64 << 20, Log: slog.New(slog.DiscardHandler),
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type running struct {
	*Store
	t    testing.TB
	stop func()
}

func run(t testing.TB, options Options) running {
	s := Open(options)
	ctx, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() { s.Run(ctx) })
	r := running{s, t, func() {
		cancel()
		writer.Wait()
		must(t, s.Close())
	}}
	t.Cleanup(r.stop)
	return r
}

// testOp calls lost, if it is set, unless it is committed.
type testOp struct {
	apply func(*Tx) error
	lost  func()
}

func (op testOp) Apply(tx *Tx) error { return op.apply(tx) }

func (op testOp) Done(outcome Outcome) {
	if outcome != Committed && op.lost != nil {
		op.lost()
	}
}

func (r running) submit(op testOp) {
	r.t.Helper()
	if !r.Enqueue(op, 0) {
		r.t.Fatal("the queue is full")
	}
}

// fillDisk makes one commit fail, as it does when the file cannot grow.
func (r running) fillDisk(lost func()) {
	db := r.db.Load()
	r.submit(testOp{
		apply: func(tx *Tx) error {
			db.MaxSize = 1
			return Rows[[]byte]("filler").Put(tx, "filler", make([]byte, 2*commitBytes))
		},
		lost: func() {
			db.MaxSize = 0
			lost()
		},
	})
}

func putItem(tx *Tx, set *Set, key string, item wire.Item) error {
	_, err := set.Put(tx, key, item)
	return err
}

func deleteItem(tx *Tx, set *Set, key string) error {
	_, err := set.Delete(tx, key)
	return err
}

func (r running) write(apply func(*Tx) error) {
	r.t.Helper()
	r.submit(testOp{apply: apply})
	r.Sync(r.t.Context())
	must(r.t, r.Stats().Problem)
}

func keyAt(i int) string { return fmt.Sprintf("key-%04d", i) }

// itemAt is now and then larger than a page.
func itemAt(i int) wire.Item {
	return wire.Item{Encoding: wire.JSON, Raw: []byte(strings.Repeat(secret+keyAt(i), 1+i%5*i%7*60))}
}

// fill replaces the named set with one of count items.
func (r running) fill(name string, count int) (set Set) {
	r.write(func(tx *Tx) error {
		old, _, err := summaries.Get(tx, name)
		tx.DropSet(old.ID)
		for i := range count {
			err = errors.Join(err, putItem(tx, &set, keyAt(i), itemAt(i)))
		}
		return errors.Join(err, summaries.Put(tx, name, set))
	})
	return set
}

var errNoSet = errors.New("there is no such set")

// count scans the named set, and fails the test if it is given a wrong item.
func (r running) count(name string) (n int, err error) {
	err = r.Read(func(tx *Tx) error {
		set, found, err := summaries.Get(tx, name)
		if !found {
			return errors.Join(err, errNoSet)
		}
		return set.Scan(tx, func(key []byte, item wire.Item) error {
			if n++; !strings.HasPrefix(string(item.Raw), secret+string(key)) {
				r.t.Errorf("%s was served as %.30q", key, item.Raw)
			}
			return nil
		})
	})
	return n, err
}

func (r running) wantWhole(name string, want int) {
	r.t.Helper()
	if n, err := r.count(name); n != want || err != nil {
		r.t.Errorf("set %s has %d items, error %v; want %d", name, n, err, want)
	}
}

const sampleItems = 40

// sample makes a closed database with branch, overflow, inline and free pages.
func sample(t testing.TB) (Options, []byte) {
	options := optionsIn(t.TempDir())
	r := run(t, options)
	r.fill("large", 5)
	r.fill("small", 1)
	r.fill("large", sampleItems)
	r.stop()
	return options, contents(t, options.Path)
}

func contents(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}
