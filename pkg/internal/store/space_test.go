package store

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

const smallFile = 1 << 20

func runSmall(t *testing.T) running {
	options := optionsIn(t.TempDir())
	options.MaxSize = smallFile
	return run(t, options)
}

func (r running) wantUnderLimit() {
	r.t.Helper()
	if size := len(contents(r.t, r.options.Path)); size > smallFile {
		r.t.Fatalf("the file has %d bytes", size)
	}
}

func TestAWriteThatCanNeverFitHoldsUpNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := runSmall(t)
		table := NewTable[string](r.Store, "rows")
		table.Put("before", "v")
		table.Put("huge", string(make([]byte, smallFile)))
		table.Put("after", "v")
		pass(3 * retryInterval)
		r.wantUnderLimit()
		if rows := onDisk(r, table); len(rows) != 2 || rows["huge"] != "" || r.Stats().Problem == nil {
			t.Fatalf("%d rows are on disk, with stats %+v", len(rows), r.Stats())
		}
		table.Delete("huge")
		pass(3 * retryInterval)
		must(t, r.Stats().Problem)
	})
}

func TestASlowReaderNeitherGrowsTheFileNorStopsWrites(t *testing.T) {
	r := runSmall(t)
	reading, done := make(chan struct{}), make(chan struct{})
	defer close(done)
	go func() {
		_ = r.Read(func(*Tx) error {
			close(reading)
			<-done
			return nil
		})
	}()
	<-reading
	table := NewTable[string](r.Store, "rows")
	var last string
	for i := 0; r.Stats().FailedWrites == 0; i++ {
		last = strconv.Itoa(i) + strings.Repeat("x", smallFile/20)
		table.Put("row", last)
		r.Sync(t.Context())
		r.wantUnderLimit()
	}
	must(t, wait.PollUntilContextTimeout(t.Context(), batchInterval, time.Minute, true, func(context.Context) (bool, error) {
		return onDisk(r, table)["row"] == last, nil
	}))
	r.wantUnderLimit()
}

func TestSpaceFollowsWhatIsStored(t *testing.T) {
	r := runSmall(t)
	empty := r.Space()
	set := r.fill("set", sampleItems)
	if used := r.Space().Used - empty.Used; used < set.Bytes || used > 2*set.Bytes || empty.Capacity < empty.Used {
		t.Errorf("%d bytes take %d, after %+v", set.Bytes, used, empty)
	}
	r.fill("set", 0)
	if used := r.Space().Used - empty.Used; used > 2*pageSize {
		t.Errorf("%d bytes are still in use", used)
	}
}
