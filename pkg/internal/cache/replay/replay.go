// Package replay keeps upstream's answers that are no objects: tokens, reviews, discovery, other read-only paths,
// refusals, and whether a write was allowed.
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
	return &Replayer{
		Tokens:    Tokens{newShelf[TokenInfo](s, "pod-tokens", limits{count: 4096, bytes: 16 << 20})},
		Reviews:   Reviews{newShelf[reviewInfo](s, "reviews", limits{count: 1024, bytes: 2 << 20})},
		Documents: Documents{newShelf[documentInfo](s, "documents", limits{count: 1024, bytes: 16 << 20})},
		Responses: Documents{newShelf[documentInfo](s, "responses", limits{count: 1024, bytes: 4 << 20})},
		Refusals:  Refusals{newShelf[struct{}](s, "refusals", limits{count: 1024, bytes: 1 << 20})},
		Writes:    Writes{newShelf[WriteInfo](s, "writes", limits{count: 1024, bytes: 1 << 20})},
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

// Obey removes the answers of the resources that may not be stored.
func (r *Replayer) Obey(stores func(resource string) bool) {
	r.Tokens.forget(func(label[TokenInfo]) bool { return !stores(TokenResource) })
	r.Reviews.forget(func(l label[reviewInfo]) bool { return !storesReview(stores, l.Info.Resource) })
	r.Responses.forget(func(l label[documentInfo]) bool { return !stores(l.Info.Resource) })
}
