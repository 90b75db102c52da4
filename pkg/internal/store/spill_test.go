package store

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// backlog is a list that arrives while the writer is stuck in a commit.
type backlog struct {
	running
	unstick             chan struct{}
	sent, applied, lost []string
	mostInMemory        int
}

func stall(t *testing.T, options Options) *backlog {
	b := &backlog{running: run(t, options), unstick: make(chan struct{})}
	b.submit(testOp{apply: func(*Tx) error { <-b.unstick; return nil }})
	pass(batchInterval)
	return b
}

func bulkyItem(key string, size int) wire.Item {
	return wire.Item{Encoding: wire.Protobuf, Raw: bytes.Repeat([]byte(secret+key), size/len(secret+key))}
}

// send submits batches of one item each, of which every tenth is larger than a block.
func (b *backlog) send(batches int) {
	for range batches {
		key, size := keyAt(len(b.sent)), blockBytes*3/4
		if len(b.sent)%10 == 0 {
			size = blockBytes * 2
		}
		b.sent = append(b.sent, key)
		batch := &Batch{}
		batch.Add(key, bulkyItem(key, size))
		op := testOp{
			apply: func(*Tx) error {
				for got, item := range batch.All() {
					if got != key || item.Encoding != wire.Protobuf || !bytes.Equal(item.Raw, bulkyItem(key, size).Raw) {
						b.t.Errorf("%s arrived as %s, %.30q", key, got, item.Raw)
					}
					b.applied = append(b.applied, got)
				}
				return nil
			},
			lost: func() { b.lost = append(b.lost, key) },
		}
		if !b.EnqueueBatch(op, batch) {
			op.lost()
		}
		synctest.Wait()
		b.mostInMemory = max(b.mostInMemory, b.inMemory())
	}
}

func (b *backlog) finish() {
	close(b.unstick)
	b.Sync(b.t.Context())
	synctest.Wait()
	if b.spill.file != nil || b.queued != 0 || b.spill.waiting != 0 {
		b.t.Errorf("the spill file outlives its list: %+v, with %d bytes queued", b.spill, b.queued)
	}
}

func TestAListThatOutrunsTheDiskIsKeptInLittleMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options := optionsIn(t.TempDir())
		b := stall(t, options)
		b.send(2 * maxQueued / blockBytes)
		spilled := make([]byte, 2*blockBytes)
		if _, err := b.spill.file.ReadAt(spilled, 0); err != nil || bytes.Contains(spilled, []byte(secret)) {
			t.Errorf("the spill file is not encrypted, or cannot be read: %v", err)
		}
		if _, err := os.Stat(b.spillPath()); err == nil {
			t.Error("the spill file has a name, so a crash would leave it behind")
		}
		if b.finish(); !slices.Equal(b.applied, b.sent) || b.mostInMemory > spillAbove {
			t.Errorf("%d of %d batches were applied in order, and %d bytes were in memory", len(b.applied), len(b.sent), b.mostInMemory)
		}
	})
}

func TestASpillFileThatCannotGrowLeavesMemoryBounded(t *testing.T) {
	for name, hinder := range map[string]func(*Options) error{
		"at its limit":   func(o *Options) error { o.MaxSize = 4 << 20; return nil },
		"cannot be made": func(o *Options) error { return os.MkdirAll(o.Path+".spool/in-the-way", 0o700) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := optionsIn(t.TempDir())
				must(t, hinder(&options))
				b := stall(t, options)
				b.send(2 * maxQueued / blockBytes)
				if b.finish(); len(b.lost) == 0 || !slices.Equal(slices.Concat(b.applied, b.lost), b.sent) || b.mostInMemory > maxQueued+2*blockBytes {
					t.Errorf("%d batches were applied and %d lost, and %d bytes were in memory", len(b.applied), len(b.lost), b.mostInMemory)
				}
			})
		})
	}
}

func TestADamagedSpillFileLosesOnlyThatBatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := stall(t, optionsIn(t.TempDir()))
		b.send(30)
		_, err := b.spill.file.WriteAt([]byte("damage"), 100)
		must(t, err)
		if b.finish(); len(b.lost) != 1 || len(b.applied) != 29 || b.Stats().FailedWrites != 1 {
			t.Errorf("%d batches were applied and %d lost, with %+v", len(b.applied), len(b.lost), b.Stats())
		}
	})
}

func TestABatchHoldsLittleMoreThanItIsChargedFor(t *testing.T) {
	for _, items := range []int{1, 40, 200, 400} {
		batch := &Batch{}
		for i := range items {
			batch.Add(fmt.Sprint(i), wire.Item{Raw: []byte(strings.Repeat("x", 1000))})
		}
		if size := batch.trim(); size < items*1000 || cap(batch.data) > 2*size {
			t.Errorf("%d items are charged %d bytes and hold %d", items, size, cap(batch.data))
		}
	}
}
