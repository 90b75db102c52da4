package workload

import (
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// Reads says what was read at some pod's start, by the pod or by kubelet, and so will be read again at its next.
type Reads struct {
	// keys holds each query that was made, as a query for whole objects.
	keys map[cache.Key]bool
	// Objects holds the single objects that upstream had, each with a client to fetch it for if it is missing.
	Objects map[cache.Key]Reader
	// starters are the identities that made those reads.
	starters map[string]bool
	// unbounded are the identities whose start is not fully on record, so that any of their reads may be needed.
	unbounded map[string]bool
	// oldestPod is the age of each kubelet identity's oldest pod.
	oldestPod map[string]time.Duration
}

// Reader is who read an object, and whether as a list of one name.
type Reader struct {
	cache.Client
	Listed bool
}

// clockSlack allows for a pod whose creation is dated a little after kubelet's first reads for it.
const clockSlack = time.Minute

// StartupReads works out the Reads. users maps each identity that has a bearer token to its user name, and now is the
// time by upstream's clock.
func StartupReads(nodes []Node, starts startup.Starts, users map[string]string, now time.Time) Reads {
	r := Reads{
		keys: map[cache.Key]bool{}, Objects: map[cache.Key]Reader{},
		starters: map[string]bool{}, unbounded: map[string]bool{}, oldestPod: map[string]time.Duration{},
	}
	unbounded := map[string]bool{}
	for _, record := range starts.Pods {
		for _, q := range record.Requests {
			r.add(q)
			// A pod may fetch a token for another program, such as its CNI plugin, which reads whenever other pods start.
			unbounded[q.TokenUser()] = true
		}
	}
	for _, record := range starts.Hosts {
		for _, q := range record.Requests {
			// A daemon's lists are kept anyway while it watches them. Those of kubelet and kube-proxy must also be kept
			// between two watches.
			if q.Query.Name != "" || q.ByNodeProgram() {
				r.add(q)
			}
		}
	}
	for _, node := range nodes {
		id := node.View.Key.Identity
		for _, pod := range node.Pods {
			r.oldestPod[id] = max(r.oldestPod[id], now.Sub(pod.CreationTimestamp.Time)+clockSlack, clockSlack)
			// Network agents and storage drivers also read as other pods start.
			record, recorded := starts.Pods[pod.UID]
			if !recorded || record.Truncated || !starts.Witnessed(pod) || addon.RoleOf(pod).IsCritical() {
				unbounded[identity.ServiceAccountUser(pod.Namespace, pod.Spec.ServiceAccountName)] = true
			}
		}
	}
	for id, user := range users {
		r.unbounded[id] = unbounded[user]
	}
	return r
}

func (r Reads) add(q startup.Request) {
	r.starters[q.Identity] = true
	r.keys[cache.Key{Identity: q.Identity, Query: q.Query.In(request.Whole)}] = true
	if q.Verb.IsRead() && q.Query.Name != "" && q.Code == http.StatusOK {
		client := cache.Client{Identity: q.Identity, UserAgent: q.UserAgent, IsNodeIdentity: q.IsNodeIdentity}
		r.Objects[cache.Key{Identity: q.Identity, Query: q.Query}] = Reader{client.InBackground(), q.Verb != request.Get}
	}
}

// Includes reports whether the entry is known to have been read at a start.
//
// A request does not say for which pod kubelet reads an object, so the object counts for every pod that existed at the
// time. It stops counting when upstream deletes it or refuses it, as the Node authorizer does once no pod here uses it.
func (r Reads) Includes(e cache.Entry) bool {
	id, query := e.Key.Identity, e.Key.Query
	age, isKubelet := r.oldestPod[id]
	return r.keys[cache.Key{Identity: id, Query: query.In(request.Whole)}] ||
		isKubelet && e.Single && e.Count > 0 && !e.Unread && !query.Resource.IsEvents() && e.Idle < age
}

// MayInclude is like Includes, but is also true for every entry of an identity whose start is not fully on record.
func (r Reads) MayInclude(e cache.Entry) bool { return r.unbounded[e.Key.Identity] || r.Includes(e) }

// IncludesIdentity reports whether a start needs the identity, even if that has no views.
func (r Reads) IncludesIdentity(id string) bool { return r.starters[id] || r.unbounded[id] }
