package cache

import (
	"encoding/json"
	"errors"
	"testing"

	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

func TestASetKnowsTheSizeOfItsList(t *testing.T) {
	f := newFixture(t, Refuse)
	rapid.Check(t, func(t *rapid.T) {
		var set itemSet
		items, encodings := map[string]wire.Item{}, map[wire.Encoding]bool{}
		var steps []keyedItem
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			// These are the sizes at which a length prefix grows. Zero deletes the item.
			size := rapid.SampledFrom([]int{0, 1, 127, 128, 16383, 16384}).Draw(t, "size")
			encoding := rapid.SampledFrom([]wire.Encoding{wire.Protobuf, wire.Protobuf, wire.JSON}).Draw(t, "encoding")
			key := rapid.SampledFrom([]string{"a", "b", "c", "d"}).Draw(t, "key")
			steps = append(steps, keyedItem{key, wire.Item{Encoding: encoding, Raw: make([]byte, size)}})
		}
		var after []itemSet
		var err error
		f.enqueue(func(tx *store.Tx) error {
			for _, step := range steps {
				if len(step.item.Raw) == 0 {
					err = errors.Join(err, set.delete(tx, step.key))
				} else {
					err = errors.Join(err, set.put(tx, step.key, step.item))
				}
				after = append(after, set)
			}
			tx.DropSet(set.ID)
			return nil
		})
		f.flush()
		if err != nil {
			t.Fatal(err)
		}
		for i, step := range steps {
			delete(items, step.key)
			if len(step.item.Raw) > 0 {
				items[step.key], encodings[step.item.Encoding] = step.item, true
			}
			set := after[i]
			joiner, want := wire.ListJoiner{Encoding: set.Encoding}, 0
			for _, item := range items {
				want += joiner.ItemSize(len(item.Raw))
				if set.Encoding != item.Encoding && (set.Encoding != 0 || len(encodings) == 1) {
					t.Fatalf("the set says encoding %d, and has an item in %d", set.Encoding, item.Encoding)
				}
			}
			if set.Encoding != 0 && set.ListBytes != int64(want) {
				t.Fatalf("the set says %d bytes, and has %d", set.ListBytes, want)
			}
		}
	})
}

func TestASetIsStoredAsInFormat1(t *testing.T) {
	set := itemSet{store.Set{ID: "ID", Summary: store.Summary{Count: 1, Bytes: 2, Digest: store.Digest{3}}}, 1, 4}
	const want = `{"id":"ID","count":1,"bytes":2,"digest":"03000000000000000000000000000000","encoding":1,"listBytes":4}`
	if got, err := json.Marshal(set); string(got) != want {
		t.Errorf("got %s, error %v", got, err)
	}
}
