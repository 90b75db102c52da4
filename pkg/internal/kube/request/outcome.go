package request

import (
	"net/http"

	"k8s.io/apimachinery/pkg/types"
)

// Outcome is a known caller's request, and how it was answered. It is valid only during the call that is given it.
type Outcome struct {
	*Info
	HTTP *http.Request
	// Body is the request's. It is nil for a read, and if it was too large to look into.
	Body []byte

	Identity, User string
	IsNodeIdentity bool
	// IsThisNode is set for this node's own identity.
	IsThisNode bool
	// Pod is the pod that the caller's token is bound to, if any.
	Pod types.UID

	Code int
	// Offline is set if the API server did not answer, and MaybeSent if the request may have reached it all the same.
	Offline, MaybeSent bool
	// Unchanged is set for a write that the API server answered with an object that is older than the request.
	Unchanged bool
}

// Succeeded reports whether the answer was no error.
func (o Outcome) Succeeded() bool { return o.Code < http.StatusBadRequest }
