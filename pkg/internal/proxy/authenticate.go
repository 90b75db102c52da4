package proxy

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// identifyTimeout bounds the wait for the cluster's check and the token's review. Both run beside the request, so they
// are normally done, or one round trip from it.
const identifyTimeout = 10 * time.Second

// authenticate reads the caller's credential. It never waits for upstream, so a new token is still unknown afterwards.
func (x *exchange) authenticate() {
	x.caller = x.proxy.Identities.Caller(x.HTTP.TLS, x.HTTP.Header)
	x.HasCertificate = x.caller.Credential.Certificate != nil
	x.lookUpIdentity()
}

// lookUpIdentity is called again after each wait, during which a token may have been learned, or have expired.
func (x *exchange) lookUpIdentity() {
	who, known := x.proxy.Identities.Known(x.caller)
	if !known {
		who = identity.Identity{}
	}
	x.setIdentity(who, x.proxy.Identities.PodOf(x.caller))
}

func (x *exchange) setIdentity(who identity.Identity, pod types.UID) {
	x.Identity, x.User, x.IsNodeIdentity, x.Pod = who.ID, who.Name, who.IsNodeIdentity, pod
	x.IsThisNode = who.IsNodeIdentity && x.proxy.IsThisNode(who)
}

func (x *exchange) known() bool { return x.Identity != "" }

// awaitIdentity waits until upstream has said whose a new token is, and reports whether the caller is known.
func (x *exchange) awaitIdentity() bool {
	if !x.known() {
		ctx, cancel := context.WithTimeout(x.context(), identifyTimeout)
		defer cancel()
		x.proxy.Identities.Identify(ctx, x.caller)
		x.lookUpIdentity()
	}
	return x.known()
}

// awaitCluster waits until upstream is known to be the cluster that the cache is from, and reports whether it is.
func (x *exchange) awaitCluster() bool {
	if !x.proxy.Guard.IsChecked() {
		select {
		case <-x.proxy.Guard.Checked():
		case <-time.After(identifyTimeout):
			return false
		case <-x.context().Done():
			return false
		}
	}
	// If it was another cluster, all tokens have just been forgotten.
	x.lookUpIdentity()
	return true
}
