package lease

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var (
	errNotAllowed  = errors.New("this caller is not known to be allowed to update the Lease")
	errVerb        = errors.New("a local Lease can be updated offline, but not patched or deleted")
	errCoordinated = errors.New("only the control plane can change a Lease's strategy or preferred holder")
	errForm        = errors.New("it may hold a local Lease, which can be listed and watched only as whole objects in " +
		"JSON or protobuf; get the Lease by its name")
	errAhead = errors.New("the local Lease has not reached that resourceVersion")
)

// HandleOffline implements proxy.OfflineHandler. It answers a GET or a write of an eligible Lease. Lists and watches
// are left to the cache, and then corrected by a Transformer.
func (k *Keeper) HandleOffline(call *request.Call) (*request.Response, error) {
	if !k.concerns(call) || call.Rehearsal {
		return nil, nil
	}
	k.reissueLagging(call)
	switch call.Verb {
	case request.Get:
		return k.get(call)
	case request.List, request.Watch:
		return nil, k.checkList(call)
	}
	key, sent := targetOf(call)
	k.mu.Lock()
	e, declared := k.entries[key], k.declared.match(key)
	k.mu.Unlock()
	switch {
	case !declared, e == nil && call.Verb == request.Create:
		return nil, nil
	case e == nil:
		return nil, errNotAllowed
	case call.Verb == request.Create:
		return nil, k.create(call, e)
	case call.Verb != request.Update:
		return nil, errVerb
	}
	end, err := e.beginWrite(call.HTTP.Context())
	if err != nil {
		return nil, err
	}
	defer end()
	response, err := k.update(call, e, sent)
	if err != nil {
		return nil, err
	}
	return response, k.sync(call.HTTP.Context(), e)
}

func (k *Keeper) reissueLagging(call *request.Call) {
	k.mu.Lock()
	for key, e := range k.entries {
		if e.lagging && e.local == nil && inScope(key, scopeOf(call)) {
			e.reissue()
		}
	}
	k.mu.Unlock()
	_ = k.sync(call.HTTP.Context(), nil) // It fails only for an entry.
}

// get answers only a caller whom the cache would answer, so that a read needs no right of its own.
func (k *Keeper) get(call *request.Call) (*request.Response, error) {
	if k.currentOf(scopeOf(call)) == nil {
		return nil, nil
	}
	answer := cache.Answer{Form: request.Whole, RESTMapping: cache.RESTMapping{Kind: leaseType.Kind}}
	mayRead := func() bool {
		return k.Cache.Read(cache.ClientOf(call), cache.Read{Query: call.Query, Get: true}, func(a *cache.Answer) error {
			answer.Confirmed = a.Confirmed
			return nil
		}) == nil
	}
	// A flush is a commit, which candidates that poll must not cause each time.
	if !mayRead() {
		if k.Cache.FlushFor(call); !mayRead() {
			return nil, nil
		}
	}
	current := k.currentOf(scopeOf(call))
	switch {
	case current == nil:
		return nil, nil
	case call.RV > current.rv:
		return nil, errAhead
	case isLocal(current.rv):
		answer.Confirmed = time.Time{}
	}
	answer.Encoding = current.item.Encoding
	answer.Scan = func(visit func([]byte, wire.Item) error) error { return visit(nil, current.item) }
	return render.Stored(call.Info, &answer)
}

// currentOf returns nil unless the Lease is eligible.
func (k *Keeper) currentOf(key types.NamespacedName) *object {
	k.mu.Lock()
	defer k.mu.Unlock()
	if e := k.entries[key]; e != nil && e.eligible {
		return e.current()
	}
	return nil
}

// checkList refuses a list or a watch that would be shown a holder who has been replaced, or would miss a change.
func (k *Keeper) checkList(call *request.Call) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	hasLocal := k.anyEntry(scopeOf(call), func(e *entry) bool { return e.local != nil })
	isBehind := k.anyEntry(scopeOf(call), func(e *entry) bool { return e.local != nil && e.local.rv > call.RV })
	switch {
	case isLocal(call.RV) && (call.Verb == request.List || call.WatchList || isBehind || !hasLocal):
		return errLocalVersion
	case hasLocal && !canTransform(call) && call.Query.Form != request.Metadata && !call.Exact:
		return errForm
	}
	return nil
}

// create returns the 409 of a Lease that exists, or nil to leave the request to the next handler.
func (k *Keeper) create(call *request.Call, e *entry) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !e.eligible || !e.mayWrite(call.Identity) {
		return nil
	}
	return apierrors.NewAlreadyExists(leases.GroupResource(), e.key.Name)
}

// update is the API server's compare-and-swap. As there, it is for the candidates to judge when a Lease has expired.
func (k *Keeper) update(call *request.Call, e *entry, sent *object) (*request.Response, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch {
	case !e.mayWrite(call.Identity):
		return nil, errNotAllowed
	case !e.eligible:
		return nil, fmt.Errorf("the Lease is declared local, but %s", e.whyNot)
	case sent == nil || len(sent.item.Raw) > maxObjectSize:
		return nil, errUnreadable
	}
	current := e.current()
	next, err := e.applyUpdate(sent)
	if err != nil && call.MaybeSent {
		// Upstream may have applied this very write, which a 409 would deny.
		return nil, errors.New(err.Error())
	} else if err != nil {
		return nil, err
	}
	response, err := render.Object(call.Info, http.StatusOK, next.typed())
	if err != nil {
		return nil, err
	}
	e.unsynced = e.unsynced || next.holder() != current.holder()
	e.renewed, e.renewedOnline, e.fence = time.Now(), k.link.now(), fence{}
	e.setLocal(next)
	return response, nil
}

// applyUpdate returns the version that follows from an update, or the API server's error. It does not run admission.
func (e *entry) applyUpdate(sent *object) (*object, error) {
	current, meta := e.current(), sent.ObjectMeta
	switch {
	case meta.Name != e.key.Name || meta.Namespace != "" && meta.Namespace != e.key.Namespace:
		return nil, apierrors.NewBadRequest("the name or namespace of the object does not match that on the URL")
	case !hasUID(sent, current):
		return nil, e.conflict(errors.New("the UID in the object does not match that of the Lease"))
	case sent.rv == 0:
		return nil, e.invalid(field.ErrorList{field.Invalid(
			field.NewPath("metadata", "resourceVersion"), meta.ResourceVersion, "must be specified for an update")})
	case sent.rv != current.rv:
		return nil, e.conflict(errModified)
	case e.fence.keepsOut(sent):
		return nil, e.conflict(errFenced)
	case !ptr.Equal(sent.Spec.Strategy, current.Spec.Strategy),
		!ptr.Equal(sent.Spec.PreferredHolder, current.Spec.PreferredHolder):
		return nil, errCoordinated
	}
	meta.Namespace, meta.UID, meta.CreationTimestamp = current.Namespace, current.UID, current.CreationTimestamp
	meta.Generation, meta.ManagedFields = current.Generation, current.ManagedFields
	problems := validation.ValidateObjectMetaUpdate(&meta, &current.ObjectMeta, field.NewPath("metadata"))
	if seconds := ptr.Deref(sent.Spec.LeaseDurationSeconds, 1); seconds <= 0 {
		problems = append(problems,
			field.Invalid(field.NewPath("spec", "leaseDurationSeconds"), seconds, "must be greater than 0"))
	}
	problems = append(problems, validation.ValidateNonnegativeField(
		int64(ptr.Deref(sent.Spec.LeaseTransitions, 0)), field.NewPath("spec", "leaseTransitions"))...)
	if len(problems) > 0 {
		return nil, e.invalid(problems)
	}
	return sent.with(meta, e.keeper.versions.next()), nil
}

func (e *entry) invalid(problems field.ErrorList) error {
	return apierrors.NewInvalid(schema.GroupKind{Group: leases.Group, Kind: leaseType.Kind}, e.key.Name, problems)
}
