package startup

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// clientKey names a pod by its UID, or else a program on the host by its identity and user agent.
type clientKey struct {
	pod                 types.UID
	identity, userAgent string
}

// row returns the key under which the client's record is stored.
func (k clientKey) row() string { return string(k.pod) + "/" + k.identity + "/" + k.userAgent }

// client is a record, and how far its client has come in starting.
type client struct {
	Record
	key clientKey
	// maxBytes bounds the record.
	maxBytes int
	// began is when the latest start began, and lastNew when the client last made a request that was new in it.
	began, lastNew time.Time
	lastSeen       time.Time
	// recent holds the requests that a pod has made lately, outside any start that is known.
	recent []Request
}

// isStored is false for a script on the host, which is not expected to run again.
func (c *client) isStored() bool { return c.Pod != "" || c.Watches() }

func (c *client) copy() Record {
	record := c.Record
	record.Requests, record.Starting = slices.Clone(c.Requests), c.isStarting()
	return record
}

func (c *client) isStarting() bool {
	return time.Since(c.lastNew) < SteadyAfter && time.Since(c.began) < longestStart
}

// hasRestarted recognizes a new start of a program on the host, of which kubelet reports nothing. An informer lists
// from no resourceVersion only when it starts, so such a list of a resource that the program watched is a restart.
func (c *client) hasRestarted(o request.Outcome) bool {
	initial := o.Query.Name == "" && o.RV == 0 && (o.WatchList || o.Verb == request.List && o.AnyRV)
	return initial && slices.ContainsFunc(c.Requests, func(q Request) bool {
		return q.Verb == request.Watch && q.Query.Resource == o.Query.Resource
	})
}

// add puts a request on record, and reports whether the record needs to be saved.
func (c *client) add(q Request) bool {
	i := slices.IndexFunc(c.Requests, q.sameAs)
	if i < 0 && !c.hasRoomFor(q) {
		changed := !c.Truncated
		c.Truncated = true
		return changed
	}
	isNew := i < 0 || c.Requests[i].At.Before(c.began)
	if isNew && c.isStarting() {
		c.lastNew = time.Now()
	}
	if i < 0 {
		c.Requests = append(c.Requests, q)
		return true
	}
	changed := isNew || c.Requests[i].Code != q.Code
	c.Requests[i].At, c.Requests[i].Code = q.At, q.Code
	return changed
}

func (c *client) hasRoomFor(q Request) bool {
	return q.Size() <= maxRequestBytes && len(c.Requests) < maxRequests && size(c.Requests)+q.Size() <= c.maxBytes
}

// addRecent keeps a request for a while, since kubelet reports a container's start only after its first requests.
func (c *client) addRecent(q Request) {
	// A read that is already on record needs only a new time, which leaves the room in recent to other requests.
	if i := slices.IndexFunc(c.Requests, q.sameAs); i >= 0 && q.Effect == "" {
		c.Requests[i].At, c.Requests[i].Code = q.At, q.Code
		return
	}
	c.recent = append(slices.DeleteFunc(c.recent, q.sameAs), q)
	for len(c.recent) > 0 &&
		(len(c.recent) > maxRecent || size(c.recent) > maxRecentBytes || time.Since(c.recent[0].At) > reportedWithin) {
		c.recent = slices.Delete(c.recent, 0, 1)
	}
}

func size(requests []Request) (total int) {
	for _, q := range requests {
		total += q.Size()
	}
	return total
}
