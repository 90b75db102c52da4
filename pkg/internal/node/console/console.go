// Package console is the technician's view of the node: a small, read-only API server for plain kubectl, and the
// restart of a pod. It answers from what the node has, and asks upstream nothing, so it works the same online and
// offline.
//
// It is for root, who can read the state folder anyway. Its tokens come only from the admin socket, and are known to
// nothing but this package: logs, exec and port-forward go to the container runtime, and not through kubelet.
package console

import (
	"errors"
	"maps"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
)

// Options are what a Console works with.
type Options struct {
	Cache    *cache.Cache
	NodeName func() string
	// RuntimeEndpoint is empty for the runtime's usual socket.
	RuntimeEndpoint string
	// Document answers a request for /version or discovery with what is stored for the node.
	Document func(*request.Info, *http.Request) (*request.Response, error)
	// ShowPod and ShowConfigMap change upstream's object into the one that kubelet goes by.
	ShowPod       func(*corev1.Pod)
	ShowConfigMap func(*corev1.ConfigMap)
	// WaitingEvents returns those that have not been delivered yet.
	WaitingEvents func() []*corev1.Event
	// Record sends an Event upstream, at once or when the link is back.
	Record func(about corev1.ObjectReference, reason, message string)
}

// Console serves the holders of its tokens.
type Console struct {
	options  Options
	tokens   tokens
	statuses statuses
}

// New returns a Console that has given out no token.
func New(options Options) *Console { return &Console{options: options} }

// call is one request with a valid token.
type call struct {
	*Console
	*request.Info
	w http.ResponseWriter
	r *http.Request
	// begun is set once the response's header has been sent.
	begun bool
}

func (c *Console) serve(w http.ResponseWriter, r *http.Request) {
	x := &call{Console: c, Info: request.Parse(r), w: w, r: r}
	if err := x.route(); err != nil && !x.begun {
		x.respond(render.Status(x.Info, statusOf(err)))
	} else if err != nil {
		// After a clean end, the client would take what it has for the whole answer.
		panic(http.ErrAbortHandler)
	}
}

func (x *call) route() error {
	namespace, name, subresource := podSubresource(x.r.URL.Path)
	switch {
	case x.Impersonated:
		return forbidden("it cannot impersonate")
	case subresource == "log" && x.r.Method == http.MethodGet:
		return x.serveLog(namespace, name)
	case subresource == "exec" && x.Upgrade:
		return x.serveExec(namespace, name)
	case subresource == "portforward" && x.Upgrade:
		return x.servePortForward(namespace, name)
	case x.Verb == request.Document:
		response, err := x.options.Document(x.Info, x.r)
		if err == nil {
			x.respond(response)
		}
		return err
	case !x.Verb.IsRead():
		return forbidden("it reads objects and logs, runs exec and port-forward, and makes no write; " +
			"see holdfast restart and holdfast override")
	case x.Query.Resource == workload.Secrets:
		return forbidden("it reads no Secrets")
	case x.Invalid != nil:
		return x.Invalid
	case x.Unsupported != "":
		return errors.New(x.Unsupported)
	}
	return x.serveRead()
}

// podSubresource goes by the path itself, since request.Parse does not look into an upgrade.
func podSubresource(path string) (namespace, name, subresource string) {
	rest, isNamespaced := strings.CutPrefix(path, "/api/v1/namespaces/")
	if parts := strings.Split(rest, "/"); isNamespaced && len(parts) == 4 && parts[1] == "pods" {
		return parts[0], parts[2], parts[3]
	}
	return "", "", ""
}

func (x *call) respond(response *request.Response) {
	maps.Copy(x.w.Header(), response.Header)
	x.begun = true
	x.w.WriteHeader(response.Code)
	_, _ = x.w.Write(response.Body)
}

func (x *call) flush() error { return http.NewResponseController(x.w).Flush() }

func forbidden(why string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden,
		Message: "holdfast: the console may not do this: " + why,
	}}
}

// statusOf makes a 503 of any error that is no Status already.
func statusOf(err error) metav1.Status {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus
	}
	return apierrors.NewServiceUnavailable("holdfast: the console cannot answer this: " + err.Error()).ErrStatus
}
