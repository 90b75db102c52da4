package lease

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// reviewEvery is how soon it is noticed that a candidate, which only reads, has gained or lost the right to write.
	reviewEvery = 10 * time.Minute
	// maxIdentities bounds those whose right to one Lease is remembered.
	maxIdentities = 32
)

// verdict is what upstream last said of an identity's right to update a Lease. Its values are stored.
type verdict string

const (
	unproven verdict = ""
	allowed  verdict = "allowed"
	// refused follows a 403. That may be the work of admission, which a review does not run, so only a write undoes it.
	refused verdict = "refused"
)

type right struct {
	verdict verdict
	// asked is when upstream last answered a write, or was asked for a review.
	asked time.Time
}

// review is a SelfSubjectAccessReview that waits to be sent.
type review struct {
	key        types.NamespacedName
	identity   string
	credential upstream.Credential
	asked      time.Time
}

func (e *entry) mayWrite(identity string) bool { return e.rights[identity].verdict == allowed }

func (e *entry) setRight(identity string, r right) {
	if _, known := e.rights[identity]; !known && len(e.rights) >= maxIdentities {
		delete(e.rights, slices.MinFunc(slices.Collect(maps.Keys(e.rights)), func(a, b string) int {
			return e.rights[a].asked.Compare(e.rights[b].asked)
		}))
	}
	e.rights[identity] = r
	e.save()
}

// Observe implements proxy.Observer. It learns from upstream's answers who may write a Lease, and that one is gone.
func (k *Keeper) Observe(o request.Outcome) {
	if o.Offline || !k.concerns(&o.Call) {
		return
	}
	key := scopeOf(&o.Call)
	if o.Verb == request.Create {
		key, _ = targetOf(&o.Call)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.entries[key]
	if o.Succeeded() {
		e = k.track(key)
	}
	switch {
	case o.Verb == request.DeleteCollection && o.Succeeded():
		for _, e := range k.entries {
			if inScope(e.key, key) {
				e.lose("it may have been deleted")
			}
		}
	case e == nil:
	case o.Verb == request.Get && o.Code == http.StatusNotFound, o.Verb == request.Delete && o.Succeeded():
		e.observeAbsence()
	case o.Verb == request.Update && o.Succeeded():
		e.setRight(o.Identity, right{allowed, time.Now()})
	case o.Verb == request.Update && o.Code == http.StatusForbidden:
		e.setRight(o.Identity, right{refused, time.Now()})
	case o.Verb == request.Get && o.Code == http.StatusForbidden && e.mayWrite(o.Identity):
		// A candidate that has lost all its rights never gets as far as an update.
		e.setRight(o.Identity, right{})
		k.askForReview(e, &o.Call)
	case o.Succeeded(), o.Code == http.StatusForbidden && e.mayWrite(o.Identity):
		k.askForReview(e, &o.Call)
	}
}

// askForReview has upstream asked whether the caller may update the Lease. A candidate that has never led has never
// written it, and could otherwise not take over.
func (k *Keeper) askForReview(e *entry, call *request.Call) {
	r := e.rights[call.Identity]
	if r.verdict == refused || !r.asked.IsZero() && time.Since(r.asked) < reviewEvery {
		return
	}
	r.asked = time.Now()
	select {
	case k.reviews <- review{e.key, call.Identity, k.CredentialOf(call), r.asked}:
		e.setRight(call.Identity, r)
	default:
	}
}

func (k *Keeper) reviewRights(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case r := <-k.reviews:
			v, err := k.review(ctx, r)
			k.finishReview(r, v, err)
		}
	}
}

func (k *Keeper) review(ctx context.Context, r review) (verdict, error) {
	question := authorizationv1.SelfSubjectAccessReview{}
	question.Spec.ResourceAttributes = &authorizationv1.ResourceAttributes{
		Verb: string(request.Update), Group: leases.Group, Version: leases.Version, Resource: leases.Plural,
		Namespace: r.key.Namespace, Name: r.key.Name,
	}
	body, _ := json.Marshal(question) // It holds only strings.
	answer, err := fetch.JSON[authorizationv1.SelfSubjectAccessReview](ctx, k.Client, fetch.Request{
		Credential: r.credential, Method: http.MethodPost, Path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews",
		ContentType: wire.MediaJSON, Body: body,
	})
	switch {
	case fetch.Code(err) == http.StatusForbidden:
		return unproven, nil
	case err == nil && answer.Status.Allowed:
		return allowed, nil
	}
	return unproven, err
}

func (k *Keeper) finishReview(r review, v verdict, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	e := k.entries[r.key]
	switch {
	case e == nil || !e.rights[r.identity].asked.Equal(r.asked):
		// Upstream has answered a write since, or the Lease has been forgotten.
	case err != nil:
		// The caller's next read asks again.
		e.setRight(r.identity, right{verdict: e.rights[r.identity].verdict})
	default:
		e.setRight(r.identity, right{v, r.asked})
	}
}
