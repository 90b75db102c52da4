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
	// keys holds the whole form of each query.
	keys map[cache.Key]bool
	// Objects holds the single objects that upstream had, each with a client to fetch it for if it is missing.
	Objects map[cache.Key]Reader
	// starters are the identities that made those reads.
	starters map[string]bool
	// unbounded are the identities of which any read may be needed.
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

// StartupReads takes the user name of each token identity, and the time by upstream's clock.
func StartupReads(nodes []Node, starts startup.Starts, users map[string]string, now time.Time) Reads {
	r := Reads{
		keys: map[cache.Key]bool{}, Objects: map[cache.Key]Reader{},
		starters: map[string]bool{}, unbounded: map[string]bool{}, oldestPod: map[string]time.Duration{},
	}
	unbounded := map[string]bool{}
	for _, record := range starts.Pods {
		for _, q := range record.Requests {
			r.add(q)
			// What is read with a token that a pod hands on, as to its CNI plugin, is read as other pods start.
			unbounded[q.TokenUser()] = true
		}
	}
	for _, record := range starts.Hosts {
		for _, q := range record.Requests {
			// Another daemon's lists stay for as long as it watches them. These two must keep theirs between two watches.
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
// Nothing says for which pod kubelet reads an object, so it counts for every pod that was there at the time. It stops
// counting when upstream deletes the object or refuses it, as the Node authorizer does once no pod here uses it.
func (r Reads) Includes(e cache.Entry) bool {
	id, query := e.Key.Identity, e.Key.Query
	age, isKubelet := r.oldestPod[id]
	return r.keys[cache.Key{Identity: id, Query: query.In(request.Whole)}] ||
		isKubelet && e.Single && e.Count > 0 && !query.Resource.IsEvents() && e.Idle < age
}

// MayInclude also holds for all that a pod has read if there is no telling which of it a start needs.
func (r Reads) MayInclude(e cache.Entry) bool { return r.unbounded[e.Key.Identity] || r.Includes(e) }

// IncludesIdentity reports whether a start needs the identity, even if that has no views.
func (r Reads) IncludesIdentity(id string) bool { return r.starters[id] || r.unbounded[id] }
