package lease

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var (
	errLocalVersion = apierrors.NewResourceExpired(
		"holdfast: this resourceVersion is that of a local Lease, and cannot be continued from; list again")
	errModified = errors.New("the object has been modified; please apply your changes to the latest version and try again")
	errFenced   = errors.New("holdfast: another local candidate held it last, and its term has not run out yet")
)

// sendFunc sends the request upstream: with another body, or as it came for nil.
type sendFunc = func(body []byte) (*http.Response, error)

func (e *entry) conflict(why error) error {
	return apierrors.NewConflict(leases.GroupResource(), e.key.Name, why)
}

// Intercepts implements proxy.Interceptor. It picks the writes that may be for a declared Lease. Whatever is declared
// now, it also picks the reads from a local version, since upstream would hold such a watch open and send it nothing.
func (k *Keeper) Intercepts(call *request.Call) bool {
	if !call.Verb.IsWrite() {
		return isLocal(call.RV) && call.Query.Resource == leases
	}
	if !k.concerns(call) || call.Verb == request.Delete || call.Verb == request.DeleteCollection {
		return false
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.declared.overlap(scopeOf(call)) || k.anyEntry(scopeOf(call), func(e *entry) bool { return e.fence.isUp() })
}

// RoundTrip implements proxy.Interceptor.
func (k *Keeper) RoundTrip(call *request.Call, send sendFunc) (*http.Response, error) {
	if !call.Verb.IsWrite() {
		return nil, errLocalVersion
	}
	w := &relayedWrite{Keeper: k, call: call, send: send}
	w.key, w.sent = targetOf(call)
	k.mu.Lock()
	e := k.entries[w.key]
	// A caller with no right to the Lease must not be able to hold up its renewals.
	takesTurn := e != nil && (e.local != nil || e.mayWrite(call.Identity))
	k.mu.Unlock()
	if takesTurn {
		end, err := e.beginWrite(call.HTTP.Context())
		if err != nil {
			return nil, err
		}
		defer end()
	}
	return w.run(call.HTTP.Context())
}

// run makes a handover again if upstream had a newer version than was known, but no other holder. Upstream's 409 has
// then shown that the write was not applied.
func (w *relayedWrite) run(ctx context.Context) (*http.Response, error) {
	const maxTries = 3
	for try := 1; ; try++ {
		a, err := w.begin()
		if err != nil {
			return nil, err
		}
		resp, err := w.send(a.body)
		if err = w.finish(a, resp, err); err != nil {
			return nil, err
		}
		if a.body == nil || resp.StatusCode != http.StatusConflict || try == maxTries {
			return resp, nil
		}
		if again, err := w.refresh(ctx, a); err != nil {
			return nil, err
		} else if !again {
			return resp, nil
		}
	}
}

// relayedWrite is a create, an update or a patch on its way upstream.
type relayedWrite struct {
	*Keeper
	call *request.Call
	send sendFunc
	key  types.NamespacedName
	// sent is nil for a patch, and for a body that cannot be read.
	sent *object
}

// attempt is one sending of a write.
type attempt struct {
	// body is set for a handover, which quotes upstream's version in place of the caller's local one.
	body []byte
	// known is upstream's version as it was known beforehand, or nil.
	known *object
	// inDoubt is set if upstream may have a version that came through Holdfast, and that is newer than known.
	inDoubt bool
	// isNoted is set if this attempt put the write among the unconfirmed.
	isNoted  bool
	at       time.Time
	atOnline time.Duration
}

// begin refuses a write that would pass over the local holder.
func (w *relayedWrite) begin() (attempt, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	a := attempt{at: time.Now(), atOnline: w.link.now()}
	e, isCreate := w.entries[w.key], w.call.Verb == request.Create
	switch {
	case e == nil:
		return a, nil
	case isCreate && (e.fence.keepsOut(w.sent) || e.local != nil && e.holderFence().keepsOut(w.sent)):
		// A 409 would say that the Lease exists, which it may not.
		return a, apierrors.NewServiceUnavailable(errFenced.Error())
	case isCreate:
	case e.local != nil && (w.sent == nil || w.sent.rv != e.local.rv || !hasUID(w.sent, e.local)):
		return a, e.conflict(errModified)
	case e.fence.keepsOut(w.sent):
		return a, e.conflict(errFenced)
	case e.local != nil:
		a.body = e.handover(w.sent).typed().Append(nil)
	}
	a.known, a.inDoubt = e.upstream, e.lagging || len(e.unconfirmed) > 0
	mayApply := e.eligible && !isCreate && w.sent != nil && e.mayWrite(w.call.Identity)
	if a.isNoted = mayApply && !slices.Contains(e.unconfirmed, w.sent.renewal()); a.isNoted {
		// The oldest are kept, since of all the writes that quote one version only the first to arrive is applied.
		e.unconfirmed = append(e.unconfirmed[:min(len(e.unconfirmed), maxUnconfirmed-1)], w.sent.renewal())
		e.save()
	}
	return a, nil
}

// finish learns from upstream's answer, and leaves that to be read again. It returns the error of sending or reading.
func (w *relayedWrite) finish(a attempt, resp *http.Response, err error) error {
	var written *object
	if err == nil {
		written, err = peek(resp)
	}
	outage, offline := errors.AsType[*upstream.OfflineError](err)
	w.mu.Lock()
	defer w.mu.Unlock()
	e := w.entries[w.key]
	if written != nil {
		e = w.track(w.key)
	}
	code := 0
	if err == nil && upstream.IsFromAPIServer(resp) {
		code = resp.StatusCode
	}
	wasRefused := code >= http.StatusBadRequest && code < http.StatusInternalServerError
	switch {
	case e == nil:
	case written != nil && e.upstream != nil && e.upstream != a.known && e.upstream.rv > written.rv && !e.eligible:
		// A read has already shown that another machine wrote after this.
	case written != nil:
		e.wroteUpstream(written, w.renews(a, written), a.at, a.atOnline)
	case code == http.StatusOK || code == http.StatusCreated:
		e.lose("its last write was not answered with the whole Lease")
	case code == http.StatusConflict && a.body == nil && w.showsAnotherWriter(a, e):
		e.lose(notRenewedHere)
	case a.isNoted && (wasRefused || offline && !outage.Sent && resp == nil):
		e.unconfirmed = slices.DeleteFunc(e.unconfirmed, func(r renewal) bool { return r == w.sent.renewal() })
		e.save()
	}
	return err
}

// renews tells a claim on the Lease from a change to its labels, which may be made here while another machine holds it.
// A patch never counts, since it could not be made offline.
func (w *relayedWrite) renews(a attempt, written *object) bool {
	switch {
	case w.sent == nil:
		return false
	case a.body != nil || a.known == nil || a.known.rv != w.sent.rv:
		return true
	}
	return written.renewal() != a.known.renewal()
}

// showsAnotherWriter reports whether a 409 proves that the Lease has been written past this Holdfast.
func (w *relayedWrite) showsAnotherWriter(a attempt, e *entry) bool {
	return a.isNoted && !a.inDoubt && e.upstream == a.known && w.sent.rv == a.known.rv && hasUID(w.sent, a.known)
}

// peek returns the Lease in a successful response, or nil. It replaces the body with a copy in memory.
func peek(resp *http.Response) (*object, error) {
	body, err := fetch.ReadAll(resp.Body)
	resp.Body.Close()
	resp.Body = io.NopCloser(bytes.NewReader(body))
	if err != nil || resp.StatusCode >= http.StatusMultipleChoices || !upstream.IsFromAPIServer(resp) {
		return nil, err
	}
	// A Lease that is large enough to be compressed cannot be local.
	written, _ := decodeBody(resp.Header.Get("Content-Type"), body)
	return written, nil
}
