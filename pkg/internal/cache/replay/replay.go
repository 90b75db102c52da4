// Package replay saves the responses of upstream that are not objects of a view: tokens, reviews, discovery, other
// read-only paths, refusals, and whether a write was allowed.
//
// It gives a response only to the identity that got it, and only for the same request. It never makes one up.
package replay

import "github.com/holdfast-edge/holdfast/pkg/internal/store"

// Replayer holds each kind of answer.
type Replayer struct {
	Tokens    Tokens
	Reviews   Reviews
	Documents Documents
	// Responses are kept apart from Documents, so that they cannot crowd out discovery.
	Responses Documents
	Refusals  Refusals
	Writes    Writes
}

// New loads what was recorded before.
func New(s *store.Store) *Replayer {
	small := func(bytes int) limits {
		return limits{count: 1024, bytes: bytes, nodeFraction: 1. / 32, podsFraction: 1. / 128}
	}
	// kubelet starts no pod without its token, so the node's tokens may take much of a small cache.
	tokens := limits{count: 4096, bytes: 16 << 20, nodeFraction: 1. / 4, podsFraction: 1. / 32}
	documents := limits{count: 1024, bytes: 16 << 20, nodeFraction: 1. / 16, podsFraction: 1. / 32}
	return &Replayer{
		Tokens:    Tokens{newBoundedStore[TokenInfo](s, "pod-tokens", tokens)},
		Reviews:   Reviews{newBoundedStore[reviewInfo](s, "reviews", small(2<<20))},
		Documents: Documents{newBoundedStore[documentInfo](s, "documents", documents)},
		Responses: Documents{newBoundedStore[documentInfo](s, "responses", small(4<<20))},
		Refusals:  Refusals{newBoundedStore[struct{}](s, "refusals", small(1<<20))},
		Writes:    Writes{newBoundedStore[WriteInfo](s, "writes", small(1<<20))},
	}
}

// Forget removes the answers of the identities that pick chooses.
func (r *Replayer) Forget(pick func(identity string) bool) {
	r.Tokens.forgetIdentities(pick)
	r.Reviews.forgetIdentities(pick)
	r.Documents.forgetIdentities(pick)
	r.Responses.forgetIdentities(pick)
	r.Refusals.forgetIdentities(pick)
	r.Writes.forgetIdentities(pick)
}

// Obey removes the answers for the resources that the cache policy says not to store.
func (r *Replayer) Obey(stores func(resource string) bool) {
	r.Tokens.forget(func(entry[TokenInfo]) bool { return !stores(TokenResource) })
	r.Reviews.forget(func(e entry[reviewInfo]) bool { return !storesReview(stores, e.Info.Resource) })
	r.Responses.forget(func(e entry[documentInfo]) bool { return !stores(e.Info.Resource) })
}
