package proxy

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// identifyTimeout bounds the wait for the cluster's check and the token's review. Both run beside the request, so they
// are normally done, or one round trip from it. Time in which they may be queued behind other data does not count.
const identifyTimeout = 10 * time.Second

// authenticate reads the caller's credential. A new token is still unknown afterwards: only a caller for whom Holdfast
// runs an exec plugin waits here, and only while the link is up.
func (x *exchange) authenticate() {
	x.caller = x.proxy.Identities.Caller(x.HTTP.TLS, x.HTTP.Header)
	x.HasCertificate = x.caller.Credential.Certificate != nil || x.caller.Credential.Source != nil
	x.caller = x.proxy.Identities.Settle(x.context(), x.caller)
	x.lookUpIdentity()
}

// lookUpIdentity is called again after each wait, during which a token may have been learned, or have expired.
func (x *exchange) lookUpIdentity() {
	who, known := x.proxy.Identities.Known(x.caller)
	if !known {
		who = identity.Identity{}
	}
	x.setIdentity(who, x.proxy.Identities.PodOf(x.caller))
	if x.caller.Credential.Token != "" {
		x.caller.Credential.Identity = who.ID
	}
	if x.ticket != nil && x.class() != unprovenCaller {
		// A pod's first watches must not take up the unproven callers' room for as long as they last.
		x.ticket.prove(x.shares)
	}
}

func (x *exchange) setIdentity(who identity.Identity, pod types.UID) {
	x.Identity, x.User, x.IsNodeIdentity, x.Pod = who.ID, who.Name, who.IsNodeIdentity, pod
	x.IsThisNode = who.IsNodeIdentity && x.proxy.IsThisNode(who)
	x.Component = x.proxy.ComponentOf(&x.Call)
}

func (x *exchange) known() bool { return x.Identity != "" }

// awaitIdentity waits until upstream has said whose a new token is, and reports whether the caller is known.
func (x *exchange) awaitIdentity(learn func(identity.Caller) <-chan struct{}) bool {
	if !x.known() {
		x.await(learn(x.caller))
		x.lookUpIdentity()
	}
	return x.known()
}

// await reports whether done was closed in time.
func (x *exchange) await(done <-chan struct{}) bool {
	ctx, cancel := x.proxy.Pool.WithTimeout(x.context(), identifyTimeout)
	defer cancel()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// awaitCluster waits until upstream is known to be the cluster that the cache is from, and reports whether it is.
func (x *exchange) awaitCluster() bool {
	if !x.proxy.Guard.IsChecked() && !x.await(x.proxy.Guard.Checked()) {
		return false
	}
	// If it was another cluster, all tokens have just been forgotten.
	x.lookUpIdentity()
	return true
}
