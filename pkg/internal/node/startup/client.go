package startup

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// clientKey names a pod, or else a program on the host.
type clientKey struct {
	pod               types.UID
	identity, product string
}

func (k clientKey) row() string { return string(k.pod) + "/" + k.identity + "/" + k.product }

// client is a record, and how far its client has come in starting.
type client struct {
	Record
	key clientKey
	// began is when the present start did, and lastNew when the client last asked something new in it.
	began, lastNew, heard time.Time
	recent                []Request
}

func (c *client) isStored() bool { return c.Pod != "" || c.Watches() }

func (c *client) copy() Record {
	record := c.Record
	record.Requests, record.Starting = slices.Clone(c.Requests), c.isStarting()
	return record
}

func (c *client) isStarting() bool {
	return time.Since(c.lastNew) < SteadyAfter && time.Since(c.began) < longestStart
}

// listsAfresh recognizes a new start of a program on the host, of which kubelet reports nothing: an informer that was
// running lists as it does only once, from no version.
func (c *client) listsAfresh(o request.Outcome) bool {
	initial := o.Query.Name == "" && o.RV == 0 && (o.WatchList || o.Verb == request.List && o.AnyRV)
	return initial && slices.ContainsFunc(c.Requests, func(q Request) bool { return q.Verb == request.Watch && q.Query.Resource == o.Query.Resource })
}

// add reports whether the record needs to be saved.
func (c *client) add(q Request) bool {
	if i := slices.IndexFunc(c.Requests, q.sameAs); i >= 0 {
		old := c.Requests[i]
		firstInThisStart := old.At.Before(c.began)
		if firstInThisStart && c.isStarting() {
			c.lastNew = time.Now()
		}
		c.Requests[i].At, c.Requests[i].Code = q.At, q.Code
		return firstInThisStart || old.Code != q.Code
	}
	if q.Size() > maxRequestBytes || len(c.Requests) >= maxRequests || size(c.Requests)+q.Size() > maxRecordBytes {
		changed := !c.Truncated
		c.Truncated = true
		return changed
	}
	if c.isStarting() {
		c.lastNew = time.Now()
	}
	c.Requests = append(c.Requests, q)
	return true
}

// remember keeps a request for a while, since kubelet reports a container's start only after its first requests.
func (c *client) remember(q Request) {
	// A read that is on record needs only its date, which leaves the room to the rest.
	if i := slices.IndexFunc(c.Requests, q.sameAs); i >= 0 && q.Effect == "" {
		c.Requests[i].At, c.Requests[i].Code = q.At, q.Code
		return
	}
	c.recent = append(slices.DeleteFunc(c.recent, q.sameAs), q)
	for len(c.recent) > 0 && (len(c.recent) > maxRecent || size(c.recent) > maxRecentBytes || time.Since(c.recent[0].At) > reportedWithin) {
		c.recent = slices.Delete(c.recent, 0, 1)
	}
}

func size(requests []Request) (total int) {
	for _, q := range requests {
		total += q.Size()
	}
	return total
}
