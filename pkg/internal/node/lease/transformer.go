package lease

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Transformer implements proxy.Transformer for one read of Leases. It learns from each of upstream's versions that
// passes, and shows the local version in its place if there is one.
type Transformer struct {
	keeper *Keeper
	query  request.Query
	scope  types.NamespacedName
	verb   request.Verb
	// offline is set if the answer comes from the cache.
	offline bool
	// shown has the version in which a watch has last been sent each Lease. The Keeper's lock guards it.
	shown map[types.NamespacedName]wire.RV
}

// canTransform leaves out a list at an exact version, which asks for upstream's past.
func canTransform(call *request.Call) bool {
	return call.Query.Form == request.Whole && len(call.Formats) > 0 && !call.Formats[0].YAML && !call.Exact
}

// For returns nil unless the read may hold a declared Lease.
func (k *Keeper) For(call *request.Call) *Transformer {
	if !k.concerns(call) || !canTransform(call) {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	// HandleOffline has given a GET the current version already.
	if !k.declared.overlap(scopeOf(call)) || call.Verb == request.Get && call.InOutage {
		return nil
	}
	return &Transformer{
		keeper: k, query: call.Query, scope: scopeOf(call), verb: call.Verb, offline: call.InOutage,
		shown: map[types.NamespacedName]wire.RV{},
	}
}

// Prepare implements proxy.Transformer.
func (t *Transformer) Prepare() bool {
	k := t.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.declared.match(t.scope) || k.anyEntry(t.scope, func(e *entry) bool { return e.eligible })
}

// Transform implements proxy.Transformer.
func (t *Transformer) Transform(item wire.Item) (shown wire.Item, changed bool, err error) {
	k := t.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	e, seen := t.observe(item)
	if e == nil {
		return item, false, nil
	}
	// The caller's own view may be older than another's, and an answer may have been on its way during the handover.
	isLate := seen.rv <= e.superseded && time.Since(e.supersededAt) < lateAnswerWithin
	isOutdated := e.upstream != nil && seen.rv < e.upstream.rv && (t.offline && e.eligible || isLate)
	if e.local == nil && !isOutdated {
		t.shown[e.key] = seen.rv
		return item, false, nil
	}
	t.shown[e.key] = e.current().rv
	shown, err = e.current().in(item.Encoding)
	return shown, true, err
}

// observe passes one of upstream's versions to its entry. It returns nil if the Lease has none, and needs the lock.
func (t *Transformer) observe(item wire.Item) (*entry, *object) {
	e := t.entryOf(item)
	if e == nil {
		return nil, nil
	}
	seen, err := decode(item)
	// A GET whose answer broke off is answered by HandleOffline after all, and then passes here again.
	if err != nil || isLocal(seen.rv) {
		return nil, nil
	}
	if e.eligible || !t.offline {
		e.observe(seen)
	}
	if !t.offline && e.local == nil && t.verb == request.Get {
		e.lagging = false
	}
	return e, seen
}

// entryOf starts tracking a Lease only if it is asked for by its name, as a candidate does.
func (t *Transformer) entryOf(item wire.Item) *entry {
	meta, err := item.Meta()
	key := types.NamespacedName{Namespace: meta.Namespace, Name: meta.Name}
	switch {
	case err != nil:
		return nil
	case key == t.scope && !t.offline:
		return t.keeper.track(key)
	}
	return t.keeper.entries[key]
}
