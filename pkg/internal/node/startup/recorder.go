package startup

import (
	"encoding/json"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

const (
	// SteadyAfter is how long a client must make no new request for its start to be over.
	SteadyAfter = 20 * time.Second
	// longestStart ends any start. Reads are recorded for all this time, since it costs little to keep one too many.
	longestStart = 5 * time.Minute
	// reportedWithin is how soon kubelet must report a container's start for that start to be recorded.
	reportedWithin = 2 * time.Minute
	// hostSilence is how long a program on the host may make no request before it counts as gone. The API server ends
	// each watch within an hour, so a daemon makes one sooner.
	hostSilence = 2 * time.Hour

	maxRequests    = 256
	maxRecordBytes = 128 << 10
	// These bound the requests kept of a pod in its steady state, in case kubelet then reports a new start.
	maxRecent      = 64
	maxRecentBytes = 32 << 10
	maxPods        = 1024
	maxHosts       = 32
	// maxHostsPerIdentity keeps a caller who makes up user agents from pushing out the records of others.
	maxHostsPerIdentity = 8

	sinceKey = "since"
)

// IsInteractive recognizes the user agents that people run by hand, and that do not start again after a reboot.
func IsInteractive(userAgent string) bool {
	return slices.Contains([]string{"kubectl", "helm", "holdfast-install"}, strings.ToLower(userAgent))
}

// Options configure a Recorder.
type Options struct {
	Store *store.Store
	// Stores reports whether the cache policy allows a resource to be stored.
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
	// delegates maps a service account's user name to the pod that fetched a token for it to hand to another program.
	// Calico's pod does that for its CNI plugin.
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
				key.identity, key.userAgent = q.Identity, q.UserAgent
			} else if user := q.TokenUser(); user != "" {
				r.delegates[user] = record.Pod
			}
		}
		r.clients[key] = &client{Record: record, key: key, maxBytes: r.maxRecordBytes(), lastSeen: time.Now()}
	})
	times := store.NewTable[time.Time](options.Store, "starts-since")
	since, found := times.Get(sinceKey)
	if !found {
		// A container's start is known only to the second.
		since = time.Now().Truncate(time.Second)
		times.Put(sinceKey, since)
	}
	r.since = since
	return r
}

// Observe is told of each request that has been answered. It records only those that upstream answered, because a
// client that is refused offline goes on to make other requests than it would in a normal start.
func (r *Recorder) Observe(o request.Outcome) {
	switch {
	case o.Offline:
		r.noteOffline(o.Pod)
	case o.IsThisNode && o.Verb == request.Patch && o.Subresource == "status" && o.Query.Resource == request.Core("pods"):
		var pod corev1.Pod
		if o.Succeeded() && json.Unmarshal(o.Body, &pod) == nil && pod.UID != "" {
			r.noteContainers(&pod)
		}
	// The objects that kubelet reads for its pods follow from their specs, and it carries on after any refused write.
	case o.IsThisNode && (o.Query.Name != "" || o.HTTP.Method != http.MethodGet):
	case o.User == identity.AnonymousUser, o.Pod == "" && IsInteractive(o.UserAgent):
	case mayBeNeeded(o):
		r.noteRequest(o)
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

// noteContainers begins a new start if kubelet's status patch shows one. The patch has the containers' statuses only if
// one of them has changed.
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
	// An init container may have run and ended between two of kubelet's patches.
	from := latest
	for _, status := range patch.Status.InitContainerStatuses {
		if ended := status.State.Terminated; ended != nil &&
			ended.StartedAt.After(c.LastStart) && ended.StartedAt.Time.Before(from) {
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

// noteRequest puts a request on its client's record if it belongs there.
func (r *Recorder) noteRequest(o request.Outcome) {
	address, _ := o.HTTP.Context().Value(http.LocalAddrContextKey).(net.Addr)
	viaPodAccess := r.options.IsPodAddress(address)
	q := newRequest(o, r.options)

	r.mu.Lock()
	defer r.mu.Unlock()
	key := clientKey{pod: o.Pod}
	if o.Pod == "" {
		if pod, delegated := r.delegates[o.User]; delegated {
			r.noteDelegated(pod, q)
			return
		}
		key = clientKey{identity: o.Identity, userAgent: o.UserAgent}
	}
	c := r.client(key)
	if o.Pod == "" && !c.isStarting() && c.hasRestarted(o) {
		c.Requests, c.Truncated, c.began, c.lastNew = nil, false, q.At, q.At
	}
	changed := viaPodAccess != c.ViaPodAccess
	c.ViaPodAccess = viaPodAccess
	user := q.TokenUser()
	if user != "" && o.Pod != "" && o.Succeeded() {
		r.delegates[user] = o.Pod
	}
	switch {
	case c.isStarting(), q.Effect == "" && time.Since(c.began) < longestStart, q.Effect == Renewal, user != "":
		changed = c.add(q) || changed
	case o.Pod != "":
		c.addRecent(q)
		// Multus annotates each pod as its sandbox is made.
		if q.Effect == Change && o.Query.Resource == request.Core("pods") {
			changed = c.add(forPods(q)) || changed
		}
	}
	if changed {
		r.save(c)
	}
}

// noteDelegated records a write of a program on the host, such as a CNI plugin, for the pod that gave it its token.
func (r *Recorder) noteDelegated(pod types.UID, q Request) {
	c := r.clients[clientKey{pod: pod}]
	if c == nil || q.Effect != Change {
		return
	}
	changed := c.add(forPods(q))
	if changed {
		r.save(c)
	}
}

// forPods drops the object's name, so that a write that is made for every pod is recorded only once.
func forPods(q Request) Request {
	q.Effect, q.Query.Namespace, q.Query.Name = ChangeForPods, "", ""
	return q
}

// client finds or adds a client. One that is seen for the first time counts as starting.
func (r *Recorder) client(key clientKey) *client {
	c := r.clients[key]
	if c == nil {
		r.makeRoom(key)
		c = &client{
			Record: Record{Pod: key.pod}, key: key, maxBytes: r.maxRecordBytes(), began: time.Now(), lastNew: time.Now(),
		}
		r.clients[key] = c
	}
	c.lastSeen = time.Now()
	return c
}

// maxRecordBytes is lower in a very small cache, which one record must not fill.
func (r *Recorder) maxRecordBytes() int {
	return int(min(maxRecordBytes, r.options.Store.MaxSize()/64))
}

// makeRoom drops a client if the limit for its kind is reached. It picks the one that has been silent longest, among
// those that do not watch if there are any.
func (r *Recorder) makeRoom(newcomer clientKey) {
	forPod := newcomer.pod != ""
	var peers, own []*client
	for key, c := range r.clients {
		if (key.pod != "") == forPod {
			peers = append(peers, c)
		}
		if !forPod && key.identity == newcomer.identity {
			own = append(own, c)
		}
	}
	switch {
	case len(own) >= maxHostsPerIdentity:
		peers = own
	case forPod && len(peers) < maxPods, !forPod && len(peers) < maxHosts:
		return
	}
	scripts := slices.DeleteFunc(slices.Clone(peers), func(c *client) bool { return c.Watches() })
	if len(scripts) > 0 {
		peers = scripts
	}
	r.remove(slices.MinFunc(peers, func(a, b *client) int { return a.lastSeen.Compare(b.lastSeen) }))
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
	neverStore := r.patchedResources()
	maps.DeleteFunc(neverStore, func(resource request.Resource, _ bool) bool {
		return r.options.Stores(resource.String())
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		pod, silent := pods[c.Pod], time.Since(c.lastSeen)
		programGone := c.Pod == "" && min(silent, time.Since(r.lastOffline)) > hostSilence
		podGone := c.Pod != "" && pods != nil && pod == nil && silent > grace
		if programGone || podGone {
			r.remove(c)
			continue
		}
		steady := pod != nil && time.Since(c.began) > longestStart
		kept := slices.DeleteFunc(slices.Clone(c.Requests), func(q Request) bool {
			return steady && c.isOutdated(q, pod) || q.Verb == request.Patch && q.Body != nil && neverStore[q.Query.Resource]
		})
		if len(kept) < len(c.Requests) {
			c.Requests = kept
			r.save(c)
		}
	}
}

// patchedResources lets Prune consult the cache policy without holding the lock.
func (r *Recorder) patchedResources() map[request.Resource]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	resources := map[request.Resource]bool{}
	for _, c := range r.clients {
		for _, q := range c.Requests {
			if q.Verb == request.Patch {
				resources[q.Query.Resource] = true
			}
		}
	}
	return resources
}

// Reset erases every record.
func (r *Recorder) Reset() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.clients {
		r.remove(c)
	}
}
