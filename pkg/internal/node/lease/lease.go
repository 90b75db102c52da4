// Package lease keeps leader election going through an outage, for the Leases that the operator has declared local.
//
// A declared Lease is eligible while its last renewal came through this Holdfast. Offline, a write to it makes a local
// version, which stands in for upstream's until a write has reached upstream again: the handover. No local version
// enters the cache, and Holdfast never writes a Lease by itself. Durations are measured on the monotonic clock, and the
// times inside a Lease are never compared with any clock.
package lease

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// maxLeases bounds the Leases that are tracked, since a glob may match any number.
const maxLeases = 256

// Options are what a Keeper works with.
type Options struct {
	Store  *store.Store
	Cache  *cache.Cache
	Client fetch.Client
	// Own returns the node's credential, and CredentialOf a caller's.
	Own          func() upstream.Credential
	CredentialOf func(*request.Call) upstream.Credential
	Log          *slog.Logger
}

// Keeper holds the state of the declared Leases. It is the proxy's interceptor, offline handler and observer for them.
type Keeper struct {
	Options
	table *store.Table[row]
	// inUse is false while nothing is declared or tracked, and spares requests the lock.
	inUse atomic.Bool
	// changed tells Run that a Lease has become eligible, or that the link has changed.
	changed wake.Signal
	reviews chan review

	mu       sync.Mutex
	declared patterns
	entries  map[types.NamespacedName]*entry
	versions *versions
	link     onlineClock
	watches  map[*watch]struct{}
}

// New loads the Leases that were eligible in the last run. SetPolicy must be called before any request is served.
func New(options Options) *Keeper {
	k := &Keeper{
		Options: options, table: store.NewTable[row](options.Store, "leases"),
		changed: wake.New(), reviews: make(chan review, maxLeases),
		entries: map[types.NamespacedName]*entry{}, versions: loadVersions(options.Store),
		link: onlineClock{since: time.Now()}, watches: map[*watch]struct{}{},
	}
	rows := map[string]row{}
	k.table.Load(func(key string, r row) { rows[key] = r })
	for key, r := range rows {
		k.restore(key, r)
	}
	return k
}

// Run ends the eligibility of Leases that are no longer renewed, and asks upstream about rights, until ctx ends.
func (k *Keeper) Run(ctx context.Context) {
	var group sync.WaitGroup
	group.Go(func() { k.reviewRights(ctx) })
	k.expireIdle(ctx)
	group.Wait()
}

// SetPolicy replaces the declared patterns. Those that are not valid are logged and left out.
func (k *Keeper) SetPolicy(policy cache.Policy) {
	declared, err := parsePatterns(policy.LocalLeases)
	if err != nil {
		k.Log.Warn("ignoring a part of a CachePolicy's localLeases", "error", err)
	}
	if declared != nil && !policy.Stores(leases.String()) {
		k.Log.Warn("no Lease is local, since neverStore lists " + leases.String())
		declared = nil
	}
	k.mu.Lock()
	k.declared = declared
	k.mu.Unlock()
	k.Forget(func(key types.NamespacedName) bool { return !declared.match(key) })
}

// Forget erases the local state of the Leases that it is told to. A renewal online makes one eligible again.
func (k *Keeper) Forget(picks func(types.NamespacedName) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for key, e := range k.entries {
		if !picks(key) {
			continue
		}
		e.lose("its state was erased")
		clear(e.rights)
		// Its local holder may still believe that it leads.
		if !e.fence.isUp() {
			delete(k.entries, key)
		}
	}
	k.inUse.Store(k.declared != nil || len(k.entries) > 0)
}

// track returns the entry of a declared Lease, and makes one if there is room. It needs k.mu, and may return nil.
func (k *Keeper) track(key types.NamespacedName) *entry {
	if !k.declared.match(key) {
		return nil
	}
	if e := k.entries[key]; e != nil {
		return e
	}
	for other, e := range k.entries {
		if len(k.entries) >= maxLeases && !e.eligible && !e.fence.isUp() {
			delete(k.entries, other)
		}
	}
	if len(k.entries) >= maxLeases {
		return nil
	}
	k.entries[key] = k.newEntry(key)
	return k.entries[key]
}

// anyEntry reports whether the condition holds for a Lease in the scope. It needs k.mu.
func (k *Keeper) anyEntry(scope types.NamespacedName, condition func(*entry) bool) bool {
	for key, e := range k.entries {
		if inScope(key, scope) && condition(e) {
			return true
		}
	}
	return false
}

// concerns reports whether the request may bear on a local Lease. Impersonated requests and dry runs never do.
func (k *Keeper) concerns(call *request.Call) bool {
	return k.inUse.Load() && call.Query.Resource == leases && call.Subresource == "" && call.Verb != request.Other &&
		!call.Impersonated && !call.DryRun
}

// scopeOf returns the request's namespace and name, either of which may be empty.
func scopeOf(call *request.Call) types.NamespacedName {
	return types.NamespacedName{Namespace: call.Query.Namespace, Name: call.Query.Name}
}

// targetOf returns the Lease that a write is for, and the object in the body of a create or an update, or nil.
func targetOf(call *request.Call) (key types.NamespacedName, sent *object) {
	key = scopeOf(call)
	if call.Verb == request.Create || call.Verb == request.Update {
		sent, _ = decodeBody(call.ContentType(), call.Body)
	}
	if call.Verb == request.Create && sent != nil && key.Name == "" {
		key.Name = sent.Name
	}
	return key, sent
}
