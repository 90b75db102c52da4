package proxy

import (
	"net"

	"k8s.io/apimachinery/pkg/types"
)

// usage is what requests take up, or how much they may.
type usage struct {
	// Each request takes about 64 KiB, and its stream's small receive window. Long-running ones are watches, exec and
	// logs.
	short, longRunning int
	// largeWindows counts the requests whose streams have upstream.LargeWindow instead.
	largeWindows int
	// waiting counts the answers that are held up for lack of answerBytes.
	waiting int
	// These two have separate limits, so that answers which nobody reads do not keep a write out.
	requestBytes, answerBytes int
}

// plus adds n times another usage.
func (u usage) plus(n int, other usage) usage {
	return usage{
		short:        u.short + n*other.short,
		longRunning:  u.longRunning + n*other.longRunning,
		largeWindows: u.largeWindows + n*other.largeWindows,
		waiting:      u.waiting + n*other.waiting,
		requestBytes: u.requestBytes + n*other.requestBytes,
		answerBytes:  u.answerBytes + n*other.answerBytes,
	}
}

func (u usage) times(n int) usage { return usage{}.plus(n, u) }

// shareKind is a way to group requests, with the limits on each such group.
type shareKind struct {
	// name is for the message of a refusal.
	name  string
	limit usage
}

// leastShare is the unit of all shares but the node's. Unproven callers can do without large windows.
var leastShare = usage{short: 64, longRunning: 128, waiting: 64, requestBytes: 4 << 20, answerBytes: 8 << 20}

// podShare has more watches, since a program that is confined to some namespaces watches each of them separately.
var podShare = leastShare.times(2).plus(1, usage{longRunning: 256, largeWindows: 8})

// nodeShare is large, since kubelet has a watch for each Secret and ConfigMap, and to refuse one is worse than to grow.
var nodeShare = usage{
	short: 2048, longRunning: 8192, largeWindows: 16, waiting: 256, requestBytes: 16 << 20, answerBytes: 16 << 20,
}

// The node's identities, the pods and the unproven callers share nothing. Among the last two, each group is smaller
// than the one around it, so that it leaves room for the others.
var (
	oneNodeIdentity = &shareKind{"each of the node's own identities", nodeShare}
	// The answers of a critical caller in effect never wait for each other, which on a thin link could take minutes.
	criticalCaller = &shareKind{"this program", nodeShare.plus(1, usage{answerBytes: 240 << 20})}

	onePod  = &shareKind{"each pod or user", podShare}
	allPods = &shareKind{"all pods and users together", podShare.times(8)}

	unprovenCredential = &shareKind{"each unproven credential", leastShare}
	unprovenConnection = &shareKind{"unproven callers on one connection", leastShare}
	unprovenAddress    = &shareKind{"unproven callers at one address", leastShare.times(2)}
	allUnproven        = &shareKind{"all unproven callers together", leastShare.times(3)}
)

// shareKey names one group of requests.
type shareKey struct {
	kind *shareKind
	id   string
	// pod tells apart the pods of one service account, which have the same identity.
	pod types.UID
}

// callerClass says whose turn a caller may take: only that of its own class.
type callerClass int

const (
	// unprovenCaller has no credential, or one that upstream is not known to accept.
	unprovenCaller callerClass = iota
	podCaller
	nodeCaller
	callerClasses
)

func (x *exchange) class() callerClass {
	switch {
	case x.IsNodeIdentity:
		return nodeCaller
	case x.known() && x.caller.Credential.Token != "":
		return podCaller
	}
	return unprovenCaller
}

// shares returns the groups that the request counts in, the caller's own first.
func (x *exchange) shares() []shareKey {
	switch x.class() {
	case nodeCaller:
		if x.proxy.IsCritical(&x.Call) {
			return []shareKey{{kind: criticalCaller, id: x.Identity}}
		}
		return []shareKey{{kind: oneNodeIdentity, id: x.Identity}}
	case podCaller:
		return []shareKey{{kind: onePod, id: x.Identity, pod: x.Pod}, {kind: allPods}}
	}
	// Made-up tokens can differ on every request, so it also counts where they come from.
	address, _, _ := net.SplitHostPort(x.HTTP.RemoteAddr)
	return []shareKey{
		{kind: unprovenCredential, id: x.caller.Key()},
		{kind: unprovenConnection, id: x.HTTP.RemoteAddr},
		{kind: unprovenAddress, id: address},
		{kind: allUnproven},
	}
}
