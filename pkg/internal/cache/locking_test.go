package cache

import (
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

type writerFunc func(line string)

func (w writerFunc) Write(p []byte) (int, error) {
	w(string(p))
	return len(p), nil
}

// The test does one thing at a time, so a lock that is taken during a callback is taken by the callback's caller.
func TestNoLockIsHeldAcrossACallbackOrALogLine(t *testing.T) {
	s, _ := storetest.Open(t, t.TempDir())
	f := &fixture{t: t}
	called := map[string]bool{}
	probe := func(name string) {
		called[name] = true
		locks := []interface {
			TryLock() bool
			Unlock()
		}{&f.restMapper.mu, &f.highWaterMarks.mu, &f.quota.mu, &f.paused.mu, &f.collector.conflicts.mu}
		for family := range f.catalog.allFamilies() {
			locks = append(locks, &family.mu)
		}
		for _, lock := range locks {
			if !lock.TryLock() {
				t.Errorf("%s ran under a lock", name)
				continue
			}
			lock.Unlock()
		}
	}
	const conflict, oversized, restored = "list conflict", "does not fit", "etcd was restored"
	f.Cache = New(s, 8<<20, Policy{}, slog.New(slog.NewTextHandler(writerFunc(func(line string) {
		for _, name := range []string{conflict, oversized, restored} {
			if strings.Contains(line, name) {
				probe(name)
			}
		}
	}), nil)))
	// Stopping the writer for a step keeps it from taking a lock at the moment of a probe.
	alone := func(step func()) {
		resume := f.pauseWriter()
		step()
		resume()
		f.flush()
	}
	never := func(name string) func(Entry) bool {
		return func(Entry) bool {
			probe(name)
			return false
		}
	}
	f.list(pod, everything, 10, bulk(15, 5)...)
	f.list(kubelet, inTier("x"), 10, one)
	f.OnStale(func(Key) { probe("OnStale") })
	f.OnFull(func() { probe("OnFull") })
	key := Key{kubelet.Identity, inTier("x")}

	alone(func() {
		f.BeginWatch(kubelet, key.Query, request.Options{RV: 10}, wire.Protobuf, func() { probe("expire") })
		f.BeginList(kubelet, inTier("y"), wire.Protobuf)
		f.MarkStale(key, false)
		f.Erase(never("pick"))
		f.must(f.RecordObject(pod, configMaps, request.Whole, bulk(1, 5)[0].encode(wire.Protobuf)))
		f.Trim(never("keep"), never("needed"))
		large := object{key: "a/large", rv: 5, size: 1 << 20}
		f.must(f.RecordObject(pod, configMaps, request.Whole, large.encode(wire.Protobuf)))
	})
	alone(func() { f.Checkpoint(key).Compare(5) })
	alone(f.Reset)
	for _, name := range []string{"OnStale", "OnFull", "expire", "pick", "keep", "needed", conflict, oversized, restored} {
		if !called[name] {
			t.Errorf("%s was never reached", name)
		}
	}
}

func TestARequestDoesNotWaitForAnotherIdentityOrResource(t *testing.T) {
	f := newFixture(t, Refuse)
	secrets := request.Query{Resource: request.Core("secrets"), Form: request.Whole}
	f.list(pod, everything, 10, one)
	f.list(kubelet, secrets, 10)
	defer f.catalog.lock(pod.Identity, configMaps).unlock()
	defer f.catalog.lock(kubelet.Identity, secrets.Resource).unlock()

	f.list(kubelet, everything, 10, one)
	f.get(kubelet, two)
	f.must(f.watch(kubelet, everything, f.HighWater(configMaps)).Record(one.at(11).event(wire.Modified)))
	f.wantServed(kubelet, everything, 11, one.at(11))
}

func TestRequestsAndScansRunTogetherAndLeaveNothingBehind(t *testing.T) {
	f := newFixture(t, KeepBoth)
	all := func(Entry) bool { return true }
	var group sync.WaitGroup
	for _, client := range []Client{kubelet, kubelet, pod} {
		group.Go(func() {
			for rv := wire.RV(10); rv < 200; rv += 2 {
				f.list(client, everything, rv, one.at(rv))
				w := f.watch(client, everything, rv)
				if err := w.Record(one.at(rv + 1).event(wire.Deleted)); err != nil {
					t.Error(err)
				}
				f.RecordAbsence(client, named(two.key), rv)
				f.Allow("stranger", everything)
				w.Close()
			}
		})
	}
	group.Go(func() {
		for range 100 {
			f.Erase(all)
			f.Status()
			f.flush()
		}
	})
	group.Wait()
	f.flush()
	f.Erase(all)
	f.flush()
	for left := range f.catalog.allFamilies() {
		t.Errorf("the family %v is left", left.key)
	}
	if len(f.quota.identities) != 0 || f.quota.node.plus(f.quota.pods) != (amount{}) || f.applier.buffer.bytes != 0 {
		t.Errorf("an empty cache has usage %+v and buffers %d bytes", f.quota, f.applier.buffer.bytes)
	}
	if sets, damaged := f.setsOnDisk(), f.store.Stats().Damaged; sets != 0 || damaged != 0 {
		t.Errorf("%d sets are on disk, and damage was reported %d times", sets, damaged)
	}
}
