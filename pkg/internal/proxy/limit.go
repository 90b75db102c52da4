package proxy

import (
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

const (
	// maxHead bounds a request's URL and headers together.
	maxHead = 256 << 10
	// smallHead and smallBuffer are covered by the limit on the number of requests, and not charged in bytes. So
	// a heartbeat never waits for a budget.
	smallHead   = 8 << 10
	smallBuffer = 32 << 10
	// headCopies allows for a URL's being decoded, parsed as selectors, and encoded again for upstream.
	headCopies = 8
	// refusalLimit is how long a client has to read a refusal, since no limit counts the requests that get one.
	refusalLimit = 2 * time.Second
)

// limit answers a request that is over a limit. Any other must be released when it ends.
func (x *exchange) limit() (release func(), admitted bool) {
	if x.headSize > maxHead {
		x.refuse(headTooLarge(x.HTTP))
		return nil, false
	}
	var err error
	if x.ticket, err = x.proxy.limiter.admit(x.shares(), x.demand()); err != nil {
		x.refuse(tooManyRequests(err))
		return nil, false
	}
	if x.headSize > smallHead {
		x.Info = request.Parse(x.HTTP)
	}
	conn := connOf(x.context())
	conn.beginRequest()
	return func() {
		x.ticket.release()
		conn.endRequest(x.class())
	}, true
}

func (x *exchange) demand() demand {
	// A watch that is resumed brings only events, and would keep a large window from its caller's lists for hours.
	lists := x.readsCollection() && (x.Verb == request.List || x.WantsInitialEvents())
	d := demand{blockedFor: x.w.writing.blockedFor, large: lists || x.Verb == request.Document}
	if x.Verb == request.Watch || x.Verb == request.Other {
		d.longRunning = 1
	} else {
		d.short = 1
	}
	if x.headSize > smallHead {
		d.requestBytes = headCopies * x.headSize
	}
	// Of a body that is larger than maxBody, or of unknown length, about that much is on its way at any time.
	switch size := x.HTTP.ContentLength; {
	case size < 0 || size > maxBody:
		d.requestBytes += maxBody
	case size > smallBuffer:
		d.requestBytes += int(size)
	}
	return d
}

func (x *exchange) readsCollection() bool {
	return (x.Verb == request.List || x.Verb == request.Watch) && x.Query.Name == ""
}

func headSize(r *http.Request) int {
	// HTTP/2 counts this much for each field, beside its name and value.
	const fieldOverhead = 32
	size := len(r.RequestURI) + len(r.Host)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value) + fieldOverhead
		}
	}
	return size
}

func (x *exchange) refuse(status metav1.Status) {
	x.w.writing.limit = refusalLimit
	if x.HTTP.ProtoMajor == 1 && x.HTTP.ContentLength != 0 {
		// Otherwise net/http would wait for the rest of the body before it answered.
		x.w.Header().Set("Connection", "close")
	}
	_ = x.respond(x.statusAnswer(status))
}

func (x *exchange) statusAnswer(status metav1.Status) *answer {
	response := render.Status(x.Info, status)
	if status.Code == http.StatusTooManyRequests {
		response.Header.Set("Retry-After", "1")
	}
	return responseAnswer(response)
}

func tooManyRequests(limit error) metav1.Status {
	return apierrors.NewTooManyRequests("holdfast: "+limit.Error(), 1).ErrStatus
}

func headTooLarge(r *http.Request) metav1.Status {
	status := metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusRequestHeaderFieldsTooLarge,
		Reason:  metav1.StatusReasonRequestEntityTooLarge,
		Message: fmt.Sprintf("holdfast: the limit for a request's URL and headers is %d KiB", maxHead>>10),
	}
	if len(r.RequestURI) > maxHead/2 {
		status.Code = http.StatusRequestURITooLong
	}
	return status
}

func bodyStalled() metav1.Status {
	return metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusRequestTimeout, Reason: metav1.StatusReasonTimeout,
		Message: fmt.Sprintf("holdfast: the limit for a pause in a request's body is %v", stallLimit),
	}
}
