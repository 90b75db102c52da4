package lease

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// handover turns an update of the local version into one of upstream's. Upstream's compare-and-swap then refuses it if
// the Lease has changed unseen, and the UID keeps it from creating one that has been deleted.
//
// The caller has never seen what was changed in upstream's metadata during the outage, so those changes are kept.
func (e *entry) handover(sent *object) *object {
	meta, base, theirs := sent.ObjectMeta, e.forked, e.upstream
	meta.UID, meta.ManagedFields = theirs.UID, nil
	meta.Labels = mergeKeys(base.Labels, meta.Labels, theirs.Labels)
	meta.Annotations = mergeKeys(base.Annotations, meta.Annotations, theirs.Annotations)
	if reflect.DeepEqual(base.Finalizers, meta.Finalizers) {
		meta.Finalizers = theirs.Finalizers
	}
	if reflect.DeepEqual(base.OwnerReferences, meta.OwnerReferences) {
		meta.OwnerReferences = theirs.OwnerReferences
	}
	return sent.with(meta, theirs.rv)
}

// mergeKeys returns theirs, with the changes that lead from base to ours.
func mergeKeys(base, ours, theirs map[string]string) map[string]string {
	merged := map[string]string{}
	maps.Copy(merged, theirs)
	for key := range base {
		if _, kept := ours[key]; !kept {
			delete(merged, key)
		}
	}
	for key, value := range ours {
		if old, had := base[key]; !had || old != value {
			merged[key] = value
		}
	}
	return merged
}

// refresh reads the Lease as the caller, after upstream has refused a handover with a 409. It reports whether the
// handover should be made again. An error takes the place of the 409.
func (w *relayedWrite) refresh(ctx context.Context, a attempt) (again bool, err error) {
	query := w.call.Query.In(request.Whole)
	answer, err := w.Client.Object(ctx, fetch.ForObject(w.CredentialOf(w.call), query, wire.Protobuf))
	var seen *object
	if err == nil {
		seen, err = decode(answer.Item)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.entries[w.key]
	switch {
	case e == nil:
	case err == nil:
		e.setUpstream(seen)
		return e.local != nil && seen.rv != a.known.rv, nil
	case fetch.Code(err) == http.StatusNotFound:
		e.observeAbsence()
	case !a.inDoubt && e.upstream == a.known:
		// Someone else has written the Lease, and it cannot be learned who holds it.
		e.lose(notRenewedHere)
	}
	if outage, offline := errors.AsType[*upstream.OfflineError](err); offline {
		// What may have been sent was the read, and not the caller's write.
		return false, &upstream.OfflineError{Reason: outage.Reason}
	}
	if e != nil && e.local != nil {
		// A 409 would tell the caller that its version is out of date, which is not known.
		return false, apierrors.NewServiceUnavailable("holdfast: the Lease cannot be read from the API server; try again")
	}
	return false, nil
}

// hasUID reports whether an update meets its own precondition, if it has one.
func hasUID(sent, current *object) bool { return sent.UID == "" || sent.UID == current.UID }
