package startup

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

const (
	// SteadyAfter is how long a client must ask nothing new for its start to be over.
	SteadyAfter = 20 * time.Second
	// longestStart ends any start. Reads count for all this time, since it costs little to keep one too many.
	longestStart = 5 * time.Minute
	// reportedWithin is how soon after a container's start kubelet's report of it must come.
	reportedWithin = 2 * time.Minute
	// hostSilence is how long a program on the host can go unheard. The API server ends each watch within an hour.
	hostSilence = 2 * time.Hour

	maxRequests    = 256
	maxRecordBytes = 128 << 10
	// These bound what is kept of a pod in its steady state, in case that turns out to have been a new start.
	maxRecent      = 64
	maxRecentBytes = 32 << 10
	maxPods        = 1024
	maxHosts       = 32

	sinceKey = "since"
)

// People type these, and they do not start again.
var interactive = []string{"kubectl", "helm", "holdfast-install"}

// Options configure a Recorder.
type Options struct {
	Store *store.Store
	// Stores is the cache policy.
	Stores func(resource string) bool
	BootID string
	// IsPodAddress recognizes the addresses of pod access.
	IsPodAddress func(net.Addr) bool
}

// Recorder keeps a record of each client's start.
type Recorder struct {
	options Options
	table   *store.Table[Record]
	since   time.Time

	mu      sync.Mutex
	clients map[clientKey]*client
	// delegates holds, for each service account, the pod that fetched a token for it, as Calico's does for its CNI plugin.
	delegates   map[string]types.UID
	lastOffline time.Time
}

// New loads the records.
func New(options Options) *Recorder {
	r := &Recorder{
		options: options, table: store.NewTable[Record](options.Store, "starts"),
		clients: map[clientKey]*client{}, delegates: map[string]types.UID{},
	}
	r.table.Load(func(_ string, record Record) {
		key := clientKey{pod: record.Pod}
		for _, q := range record.Requests {
			if record.Pod == "" {
				key.identity, key.product = q.Identity, q.UserAgent
			} else if user := q.TokenUser(); user != "" {
				r.delegates[user] = record.Pod
			}
		}
		r.clients[key] = &client{Record: record, key: key, heard: time.Now()}
	})
	times := store.NewTable[time.Time](options.Store, "starts-since")
	var found bool
	if r.since, found = times.Get(sinceKey); !found {
		// A container's start is known only to the second.
		r.since = time.Now().Truncate(time.Second)
		times.Put(sinceKey, r.since)
	}
	return r
}

// Observe implements proxy.Observer. Only upstream's answers are recorded: a client that is refused takes other paths.
func (r *Recorder) Observe(o request.Outcome) {
	switch {
	case o.Offline:
		r.noteOffline(o.Pod)
	case o.IsThisNode && o.Verb == request.Patch && o.Subresource == "status" && o.Query.Resource == request.Core("pods"):
		var pod corev1.Pod
		if o.Succeeded() && json.Unmarshal(o.Body, &pod) == nil && pod.UID != "" {
			r.noteContainers(&pod)
		}
	// What kubelet reads for its pods follows from their specs, and it carries on after any refused write.
	case o.IsThisNode && (o.Query.Name != "" || o.HTTP.Method != http.MethodGet):
	case o.User == identity.AnonymousUser, o.Pod == "" && slices.Contains(interactive, o.UserAgent):
	case matters(o):
		r.note(o, r.describe(o))
	}
}

func (r *Recorder) noteOffline(pod types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.lastOffline = time.Now()
	// The rest of this start will not be recorded, so it cannot take the place of the one before.
	if c := r.clients[clientKey{pod: pod}]; c != nil && c.isStarting() && !c.LastStart.IsZero() {
		c.LastStart = time.Time{}
		r.save(c)
	}
}

// noteContainers takes kubelet's patch, which has the containers' statuses only if one of them has changed.
func (r *Recorder) noteContainers(patch *corev1.Pod) {
	var latest time.Time
	for _, status := range slices.Concat(patch.Status.InitContainerStatuses, patch.Status.ContainerStatuses) {
		if running := status.State.Running; running != nil && running.StartedAt.After(latest) {
			latest = running.StartedAt.Time
		} else if ended := status.State.Terminated; ended != nil && ended.StartedAt.After(latest) {
			latest = ended.StartedAt.Time
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(latest) > reportedWithin || latest.Before(r.since) || latest.Before(r.lastOffline) {
		return
	}
	c := r.client(clientKey{pod: patch.UID})
	if !latest.After(c.LastStart) {
		return
	}
	// An init container may have run and ended between two reports.
	from := latest
	for _, status := range patch.Status.InitContainerStatuses {
		if ended := status.State.Terminated; ended != nil && ended.StartedAt.After(c.LastStart) && ended.StartedAt.Time.Before(from) {
			from = ended.StartedAt.Time
		}
	}
	c.LastStart, c.began, c.lastNew = latest, from, time.Now()
	statuses := patch.Status.ContainerStatuses
	c.Witnessed = c.Witnessed || len(statuses) > 0 && startedSince(statuses, r.since)
	for _, q := range c.recent {
		if !q.At.Before(from) {
			c.add(q)
		}
	}
	c.recent = nil
	r.save(c)
}

func (r *Recorder) note(o request.Outcome, q Request) {
	address, _ := o.HTTP.Context().Value(http.LocalAddrContextKey).(net.Addr)
	r.mu.Lock()
	defer r.mu.Unlock()
	key := clientKey{pod: o.Pod}
	if pod, delegated := r.delegates[o.User]; delegated && o.Pod == "" {
		if c := r.clients[clientKey{pod: pod}]; c != nil && q.Effect == Change && c.add(forPods(q)) {
			r.save(c)
		}
		return
	} else if o.Pod == "" {
		key = clientKey{identity: o.Identity, product: o.UserAgent}
	}
	c := r.client(key)
	if o.Pod == "" && !c.isStarting() && c.listsAfresh(o) {
		c.Requests, c.Truncated, c.began, c.lastNew = nil, false, q.At, q.At
	}
	via := r.options.IsPodAddress(address)
	changed := via != c.ViaPodAccess
	c.ViaPodAccess = via
	if user := q.TokenUser(); user != "" && o.Pod != "" && o.Succeeded() {
		r.delegates[user] = o.Pod
	}
	switch {
	case c.isStarting(), q.Effect == "" && time.Since(c.began) < longestStart, q.Effect == Renewal, q.TokenUser() != "":
		changed = c.add(q) || changed
	case o.Pod == "":
	default:
		c.remember(q)
	}
	// Multus annotates each pod as its sandbox is made.
	if o.Pod != "" && q.Effect == Change && q.Query.Resource == request.Core("pods") && !c.isStarting() {
		changed = c.add(forPods(q)) || changed
	}
	if changed {
		r.save(c)
	}
}

// forPods drops the object's name, so that a write that is made for every pod stands once.
func forPods(q Request) Request {
	q.Effect, q.Query.Namespace, q.Query.Name = ChangeForPods, "", ""
	return q
}

// client returns a client that is seen for the first time as starting.
func (r *Recorder) client(key clientKey) *client {
	c := r.clients[key]
	if c == nil {
		r.makeRoom(key.pod != "")
		c = &client{Record: Record{Pod: key.pod}, key: key, began: time.Now(), lastNew: time.Now()}
		r.clients[key] = c
	}
	c.heard = time.Now()
	return c
}

// makeRoom drops the client that was heard least recently, and a script before a daemon.
func (r *Recorder) makeRoom(forPod bool) {
	var peers []*client
	for key, c := range r.clients {
		if (key.pod != "") == forPod {
			peers = append(peers, c)
		}
	}
	if forPod && len(peers) < maxPods || !forPod && len(peers) < maxHosts {
		return
	}
	if scripts := slices.DeleteFunc(slices.Clone(peers), func(c *client) bool { return c.Watches() }); len(scripts) > 0 {
		peers = scripts
	}
	r.remove(slices.MinFunc(peers, func(a, b *client) int { return a.heard.Compare(b.heard) }))
}

func (r *Recorder) remove(c *client) {
	delete(r.clients, c.key)
	maps.DeleteFunc(r.delegates, func(_ string, pod types.UID) bool { return pod == c.Pod })
	if c.isStored() {
		r.table.Delete(c.key.row())
	}
}

func (r *Recorder) save(c *client) {
	if c.isStored() {
		r.table.Put(c.key.row(), c.copy())
	}
}

// Starts returns the records of all pods, and of the daemons on the host.
func (r *Recorder) Starts() Starts {
	r.mu.Lock()
	defer r.mu.Unlock()
	starts := Starts{Pods: map[types.UID]Record{}, Since: r.since}
	for _, c := range r.clients {
		if c.Pod != "" {
			starts.Pods[c.Pod] = c.copy()
		} else if c.Watches() {
			starts.Hosts = append(starts.Hosts, c.copy())
		}
	}
	return starts
}

// Prune drops the records of pods and programs that have gone, the requests of earlier runs, and the bodies that the
// cache policy no longer allows. pods is nil if the node's pods are not known. Call it only while online.
func (r *Recorder) Prune(pods map[types.UID]*corev1.Pod, grace time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		pod, silent := pods[c.Pod], time.Since(c.heard)
		if c.Pod == "" && min(silent, time.Since(r.lastOffline)) > hostSilence || c.Pod != "" && pods != nil && pod == nil && silent > grace {
			r.remove(c)
			continue
		}
		settled := pod != nil && time.Since(c.began) > longestStart
		kept := slices.DeleteFunc(slices.Clone(c.Requests), func(q Request) bool {
			return settled && c.isOutdated(q, pod) || q.Verb == request.Patch && q.Body != nil && !r.options.Stores(q.Query.Resource.String())
		})
		if len(kept) < len(c.Requests) {
			c.Requests = kept
			r.save(c)
		}
	}
}

// Reset erases every record.
func (r *Recorder) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		r.remove(c)
	}
}
