// Package override lets a technician change what this node's kubelet is shown of a ConfigMap, to mend a wrong setting
// while the cloud is away. The stored views stay true to upstream, and upstream's next change to the ConfigMap wins.
package override

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Options configure Overrides.
type Options struct {
	Store    *store.Store
	Cache    *cache.Cache
	NodeName func() string
	// Retained returns the copy of a deleted ConfigMap that is kept for a held pod.
	Retained func(request.Query) (wire.Object, context.Context, bool)
	// Off is set if the rewrite is turned off. Every override then ends.
	Off bool
	// Changed has kubelet sent again what it is now shown differently.
	Changed func(inputs ...string)
	// Record sends an Event upstream, at once or when the link is back.
	Record func(about corev1.ObjectReference, reason, message string)
}

// Overrides holds the node's overrides.
type Overrides struct {
	options Options
	table   *store.Table[row]
	// changing orders the commands.
	changing sync.Mutex

	// mu is never held while the store is read, since the rewrite waits for it inside a read transaction.
	mu   sync.Mutex
	rows map[request.Query]row
	// stamps has, for each overridden ConfigMap, what the pods that use it are annotated with. See rules.go.
	stamps map[request.Query]string
}

// row is the override of one ConfigMap, as it is stored. Its Data is replaced, not changed.
type row struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// UID and RV are those of the ConfigMap that was overridden.
	UID   types.UID         `json:"uid"`
	RV    wire.RV           `json:"rv"`
	Data  map[string]string `json:"data"`
	Since time.Time         `json:"since"`
	// outdated is set from when kubelet is sent upstream's change until Refresh ends the override.
	outdated bool
}

func queryOf(namespace, name string) request.Query {
	return request.Query{Resource: workload.ConfigMaps, Form: request.Whole, Namespace: namespace, Name: name}
}

func (r row) query() request.Query { return queryOf(r.Namespace, r.Name) }

func (r row) key() string { return wire.Meta{Namespace: r.Namespace, Name: r.Name}.Key() }

func (r row) keys() []string { return slices.Sorted(maps.Keys(r.Data)) }

func (r row) stamp() string { return fmt.Sprintf("%s@%d", r.Name, r.Since.UnixMilli()) }

func (r row) reference() corev1.ObjectReference {
	return corev1.ObjectReference{APIVersion: "v1", Kind: "ConfigMap", Namespace: r.Namespace, Name: r.Name, UID: r.UID}
}

// isOutdatedBy is false for an older version, which comes from a source that lags.
func (r row) isOutdatedBy(m *corev1.ConfigMap) bool {
	rv, _ := wire.ParseRV(m.ResourceVersion)
	return r.outdated || rv > r.RV || m.UID != r.UID
}

// New loads the overrides of earlier runs.
func New(options Options) *Overrides {
	o := &Overrides{
		options: options, table: store.NewTable[row](options.Store, "overrides"),
		rows: map[request.Query]row{}, stamps: map[request.Query]string{},
	}
	o.table.Load(func(_ string, r row) { o.rows[r.query()], o.stamps[r.query()] = r, r.stamp() })
	if options.Off {
		o.Reset()
	}
	return o
}

// Reset forgets every override, and leaves no Event.
func (o *Overrides) Reset() {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.rows {
		o.table.Delete(r.key())
	}
	clear(o.rows)
	clear(o.stamps)
}

func (o *Overrides) get(query request.Query) (row, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	r, found := o.rows[query]
	return r, found
}

// stored returns the ConfigMap that kubelet would be given offline, before any rewrite.
func (o *Overrides) stored(query request.Query) (m *corev1.ConfigMap, found bool, err error) {
	pods, _ := workload.PodList(o.options.Cache, o.options.NodeName())
	item, found, err := o.options.Cache.Object(pods.Client, query)
	if err == nil && !found {
		var retained wire.Object
		retained, _, found = o.options.Retained(query)
		item = retained.Item
	}
	if m = new(corev1.ConfigMap); found {
		err = scheme.Decode(item, m)
	}
	return m, found, err
}

// Result says what an override has done. Its JSON keys are a released surface.
type Result struct {
	// Changed are the keys that upstream's ConfigMap has too, and Added the others.
	Changed []string `json:"changed,omitempty"`
	Added   []string `json:"added,omitempty"`
	// Undone are the keys that are upstream's again.
	Undone []string `json:"undone,omitempty"`
	// Immutable is set if a running kubelet may have stopped watching the ConfigMap.
	Immutable bool `json:"immutable,omitempty"`
}

// Set adds values to a ConfigMap's override. It returns once that is on disk, and kubelet has had time to act on it.
func (o *Overrides) Set(ctx context.Context, namespace, name string, data map[string]string) (Result, error) {
	o.changing.Lock()
	defer o.changing.Unlock()
	next := row{Namespace: namespace, Name: name, Data: map[string]string{}, Since: time.Now()}
	o.options.Cache.Flush(ctx)
	m, found, err := o.stored(next.query())
	switch {
	case o.options.Off:
		return Result{}, errors.New("the rewrite overrides is off; add it to --rewrites")
	case err != nil || !found:
		return Result{}, fmt.Errorf("kubelet has no ConfigMap %q; it has only those that this node's pods use", next.key())
	case o.options.Store.Stats().Problem != nil:
		return Result{}, fmt.Errorf("an override could not be stored: %w", o.options.Store.Stats().Problem)
	}
	if previous, found := o.get(next.query()); found && !previous.isOutdatedBy(m) {
		maps.Copy(next.Data, previous.Data)
	}
	maps.Copy(next.Data, data)
	next.UID = m.UID
	next.RV, _ = wire.ParseRV(m.ResourceVersion)
	if err := validate(m, next.Data); err != nil {
		return Result{}, err
	}
	result := Result{Immutable: m.Immutable != nil && *m.Immutable}
	for _, key := range slices.Sorted(maps.Keys(data)) {
		if _, exists := m.Data[key]; exists {
			result.Changed = append(result.Changed, key)
		} else {
			result.Added = append(result.Added, key)
		}
	}
	o.mu.Lock()
	o.rows[next.query()] = next
	o.table.Put(next.key(), next)
	o.mu.Unlock()
	// The values are left out, since those who may read Events need not be those who may read the ConfigMap.
	o.options.Record(next.reference(), "Overridden",
		fmt.Sprintf("holdfast override changed %.500s for this node's kubelet", strings.Join(next.keys(), ", ")))
	o.publish(ctx, next.query())
	return result, nil
}

// validate holds the overridden ConfigMap to the API server's rules.
func validate(m *corev1.ConfigMap, data map[string]string) error {
	size := 0
	for key, value := range data {
		if problems := validation.IsConfigMapKey(key); problems != nil {
			return fmt.Errorf("%q cannot be a key of a ConfigMap: %s", key, problems[0])
		}
		if _, isBinary := m.BinaryData[key]; isBinary || !utf8.ValidString(value) {
			return fmt.Errorf("the key %q is binary, and only text can be overridden", key)
		}
		size += len(value) - len(m.Data[key])
	}
	for _, value := range m.Data {
		size += len(value)
	}
	if size > corev1.MaxSecretSize {
		return errors.New("the ConfigMap would be larger than 1 MiB")
	}
	return nil
}

// Undo ends a ConfigMap's override.
func (o *Overrides) Undo(ctx context.Context, namespace, name string) (Result, error) {
	o.changing.Lock()
	defer o.changing.Unlock()
	r, found := o.get(queryOf(namespace, name))
	if !found || r.outdated {
		return Result{}, fmt.Errorf("the ConfigMap %q has no override; holdfast status lists those that have",
			namespace+"/"+name)
	}
	o.end(r, "holdfast override --undo")
	o.publish(ctx, r.query())
	return Result{Undone: r.keys()}, nil
}

// end is called with o.changing held.
func (o *Overrides) end(r row, cause string) {
	o.mu.Lock()
	delete(o.rows, r.query())
	o.table.Delete(r.key())
	o.mu.Unlock()
	o.options.Record(r.reference(), "OverrideEnded", "This node's override was ended by "+cause)
}

// Refresh ends the overrides of ConfigMaps that upstream has changed or deleted. It must be called every few seconds.
func (o *Overrides) Refresh(ctx context.Context) {
	o.changing.Lock()
	defer o.changing.Unlock()
	o.mu.Lock()
	rows := slices.Collect(maps.Values(o.rows))
	o.mu.Unlock()
	for _, r := range rows {
		if m, found, err := o.stored(r.query()); r.outdated || err == nil && (!found || r.isOutdatedBy(m)) {
			o.end(r, "a change upstream")
			o.publish(ctx, r.query())
		}
	}
}

// List describes the overrides, without their values.
func (o *Overrides) List() (list []status.Override) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, r := range o.rows {
		if !r.outdated {
			list = append(list, status.Override{ConfigMap: r.key(), Keys: r.keys(), Since: r.Since})
		}
	}
	slices.SortFunc(list, func(a, b status.Override) int { return strings.Compare(a.ConfigMap, b.ConfigMap) })
	return list
}
