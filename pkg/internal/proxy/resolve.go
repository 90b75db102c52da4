package proxy

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// resolve finds the answer at the first source that applies, and passes it to deliver. An error that deliver returns
// with nothing sent counts as a failure of that source.
//
// A watch can be given two answers, one after the other: its initial objects from the cache, and then its events.
func (x *exchange) resolve(deliver func(*answer) error) {
	x.deliver, x.route = deliver, x.chooseRoute()
	if x.Verb == request.Watch {
		defer x.makeStoppable()()
	}
	var err error
	if !x.hasBodyStalled() && !x.answerShared() && !x.resumeList() {
		err = x.relay()
	}
	if x.hasBodyStalled() && !x.begun {
		// Upstream acts on no request whose body it has not had whole.
		x.refuse(bodyStalled())
		return
	}
	if err != nil && !x.cutShort {
		x.noteFailure(err)
		// While the link is up, upstream alone decides who may read what. So no other error leads to the cache.
		if x.outage != nil {
			x.InOutage = true
			err = x.answerOffline()
		}
	}
	switch {
	case x.cutShort:
		// After a clean end, the client would take what it has for the whole answer.
		panic(http.ErrAbortHandler)
	case err != nil && x.begun:
		x.endWatch(err)
	case err != nil && x.context().Err() == nil:
		_ = deliver(x.statusAnswer(x.statusOf(err)))
	}
}

// makeStoppable lets a watch be ended from outside, and ends it at shutdown. The caller defers the result.
func (x *exchange) makeStoppable() func() {
	ctx, stop := context.WithCancelCause(x.context())
	x.HTTP, x.stop = x.HTTP.WithContext(ctx), stop
	unregister := context.AfterFunc(x.proxy.Stopping, func() { stop(nil) })
	return func() {
		unregister()
		stop(nil)
	}
}

// noteFailure draws the conclusions from a request that upstream has not answered.
func (x *exchange) noteFailure(err error) {
	if _, ownAnswer := errors.AsType[*apierrors.StatusError](err); ownAnswer || x.context().Err() != nil {
		return
	}
	if isLimit(err) && !x.changesObjects() {
		return
	}
	x.lookUpIdentity()
	x.outage, _ = errors.AsType[*upstream.OfflineError](err)
	x.outcome.Offline, x.MaybeSent = true, x.outage == nil || x.outage.Sent
	// The object may have changed without the cache having seen it.
	if x.MaybeSent && x.changesObjects() && !x.DryRun && x.Query.Name != "" && x.admitOffline() == nil {
		x.proxy.Cache.MarkRecordsStale(x.Identity, x.Query)
	}
}

// statusOf asks for a retry only at a limit, since client-go then tries ten times before its caller hears of it.
func (x *exchange) statusOf(err error) metav1.Status {
	if own, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return own.ErrStatus
	}
	// A write that upstream has taken must not be sent again.
	if isLimit(err) && !x.changesObjects() {
		return tooManyRequests(err)
	}
	if x.outage == nil {
		return unavailable("the request failed on its way to the API server or back: %s", x.explain(err)).ErrStatus
	}
	const format = "the API server is unreachable (%s) and this request cannot be answered without it: %s"
	return unavailable(format, x.outage.Reason, x.explain(err)).ErrStatus
}

// changesObjects tells a write from a question that is sent as a POST.
func (x *exchange) changesObjects() bool { return x.Verb.IsWrite() && !replay.Handles(&x.Call) }

// explain tells the client of a write what became of it.
func (x *exchange) explain(err error) string {
	switch {
	case !x.changesObjects():
		return err.Error()
	case x.MaybeSent:
		return "it is a write, which was sent and may or may not have been applied; " + err.Error()
	}
	return "it is a write, and was not sent; " + err.Error()
}

func unavailable(format string, args ...any) *apierrors.StatusError {
	return apierrors.NewServiceUnavailable("holdfast: " + fmt.Sprintf(format, args...))
}

func expired(why string) *apierrors.StatusError {
	return apierrors.NewResourceExpired("holdfast: " + why)
}
