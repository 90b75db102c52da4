package cache

import (
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	kubelet = Client{Identity: "node", UserAgent: "kubelet", IsNodeIdentity: true}
	pod     = Client{Identity: "pod", UserAgent: "app"}

	configMaps = request.Core("configmaps")
	everything = request.Query{Resource: configMaps, Form: request.Whole}
)

func inNamespace(namespace string) request.Query {
	return request.Query{Resource: configMaps, Form: request.Whole, Namespace: namespace}
}

func inTier(tier string) request.Query {
	return request.Query{Resource: configMaps, Form: request.Whole, Labels: "tier=" + tier}
}

func named(key string) request.Query {
	namespace, name, _ := strings.Cut(key, "/")
	return request.Query{Resource: configMaps, Form: request.Whole, Namespace: namespace, Name: name}
}

// object is one version of a ConfigMap.
type object struct {
	key  string
	rv   wire.RV
	tier string
	size int
}

func (o object) encode(encoding wire.Encoding) wire.Object {
	q := named(o.key)
	return encodeMap(encoding, &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: q.Namespace, Name: q.Name, ResourceVersion: o.rv.String(), Labels: map[string]string{"tier": o.tier}},
		Data:       map[string]string{"filler": strings.Repeat("x", o.size)},
	})
}

func encodeMap(encoding wire.Encoding, m *corev1.ConfigMap) wire.Object {
	item, _ := scheme.Encode(m, encoding) // A ConfigMap always encodes.
	return wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "ConfigMap"}, Item: item}
}

func (o object) event(kind wire.EventType) wire.Event {
	return wire.Event{Type: kind, Object: o.encode(wire.Protobuf)}
}

func bookmark(rv wire.RV, endsList bool) wire.Event {
	meta := metav1.ObjectMeta{ResourceVersion: rv.String()}
	if endsList {
		meta.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	return wire.Event{Type: wire.Bookmark, Object: encodeMap(wire.Protobuf, &corev1.ConfigMap{ObjectMeta: meta})}
}

func headAt(rv wire.RV, token string) wire.ListHead {
	return wire.ListHead{Type: wire.Type{APIVersion: "v1", Kind: "ConfigMapList"}, RV: rv.String(), Continue: token}
}

type testingT interface {
	storetest.T
	Helper()
}

// fixture is a cache on a real store.
type fixture struct {
	*Cache
	t       testingT
	dir     string
	maxSize int64
	rules   Policy
	stop    func()
}

func start(t testingT, dir string, maxSize int64, rules Policy) *fixture {
	f := &fixture{t: t, dir: dir, maxSize: maxSize, rules: rules, stop: func() {}}
	f.restart()
	return f
}

func newFixture(t *testing.T, conflicts ConflictPolicy) *fixture {
	return start(t, t.TempDir(), 512<<20, Policy{ListConflict: conflicts})
}

func (f *fixture) restart() {
	f.stop()
	s, stop := storetest.Open(f.t, f.dir)
	f.Cache, f.stop = New(s, f.maxSize, f.rules, slog.New(slog.DiscardHandler)), stop
}

func (f *fixture) flush() { storetest.Flush(f.store) }

func (f *fixture) viewOf(key Key) (found *view) {
	f.catalog.update(key, func(_ *family, v *view) { found = v })
	return found
}

type funcOp struct {
	store.IgnoreOutcome
	apply func(*store.Tx) error
}

func (op funcOp) Apply(tx *store.Tx) error { return op.apply(tx) }

func (f *fixture) enqueue(apply func(*store.Tx) error) {
	if !f.store.Enqueue(funcOp{apply: apply}, 0) {
		f.t.Fatalf("the queue is full")
	}
}

// pauseWriter makes what is recorded next wait in the queue, and then share one transaction.
func (f *fixture) pauseWriter() (resume func()) {
	resumed := make(chan struct{})
	f.enqueue(func(*store.Tx) error {
		<-resumed
		return nil
	})
	return func() { close(resumed) }
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatalf("unexpected error: %v", err)
	}
}

func (f *fixture) fill(l *List, objects []object) {
	for _, o := range objects {
		f.must(l.Add(o.encode(l.encoding).Item))
	}
}

// list records a whole list, and reports whether the cache took it on.
func (f *fixture) list(client Client, query request.Query, rv wire.RV, objects ...object) bool {
	l := f.BeginList(client, query, wire.Protobuf)
	if l != nil {
		f.fill(l, objects)
		l.EndPage(headAt(rv, ""))
		f.flush()
	}
	return l != nil
}

func (f *fixture) get(client Client, o object) {
	f.must(f.RecordObject(client, configMaps, request.Whole, o.encode(wire.Protobuf)))
	f.flush()
}

func (f *fixture) watch(client Client, query request.Query, from wire.RV) *Watch {
	return f.BeginWatch(client, query, request.Options{RV: from}, wire.Protobuf, func() {})
}

func (f *fixture) relist(key Key, rv wire.RV, objects ...object) {
	checkpoint := f.Checkpoint(key)
	l := checkpoint.Relist(wire.Protobuf)
	f.fill(l, objects)
	checkpoint.Compare(rv)
	l.EndPage(headAt(rv, ""))
	f.flush()
}

func (f *fixture) entryOf(client Client, query request.Query) Entry {
	f.flush()
	e, _ := f.Entry(Key{client.Identity, query})
	return e
}

func (f *fixture) decode(item wire.Item) object {
	var m corev1.ConfigMap
	f.must(scheme.Decode(item, &m))
	rv, _ := wire.ParseRV(m.ResourceVersion)
	return object{m.Namespace + "/" + m.Name, rv, m.Labels["tier"], len(m.Data["filler"])}
}

// served is an offline answer.
type served struct {
	since, rv wire.RV
	objects   []object
}

func (f *fixture) read(client Client, read Read) (got served, err error) {
	f.flush()
	err = f.Read(client, read, func(a *Answer) error {
		got = served{since: a.Since, rv: a.RV}
		return a.Scan(func(_ []byte, item wire.Item) error {
			got.objects = append(got.objects, f.decode(item))
			return nil
		})
	})
	return got, err
}

func (f *fixture) wantServed(client Client, query request.Query, rv wire.RV, objects ...object) {
	f.t.Helper()
	got, err := f.read(client, Read{Query: query})
	if err != nil || got.rv != rv || !slices.Equal(got.objects, objects) {
		f.t.Fatalf("%s: got %v at %d, error %v; want %v at %d", query, got.objects, got.rv, err, objects, rv)
	}
}

func (f *fixture) wantUnknown(client Client, query request.Query, why string) {
	f.t.Helper()
	got, err := f.read(client, Read{Query: query})
	if unknown := UnknownError(""); !errors.As(err, &unknown) || !strings.Contains(err.Error(), why) {
		f.t.Fatalf("%s: got %v, error %v; want it unknown because of %q", query, got, err, why)
	}
}
