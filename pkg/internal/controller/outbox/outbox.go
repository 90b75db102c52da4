// Package outbox is the event-outbox controller. It queues the node's Events on disk during an outage, and delivers
// them afterwards with their own timestamps. It may take no other write, and no other identity's Events.
package outbox

import (
	"context"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "event-outbox"

// maxEvents bounds the outbox. When it is full, the oldest of kubelet's Events is dropped.
const maxEvents = 1000

// capacity is less than maxEvents in a small cache, where the outbox gets about a sixteenth.
func (c *Controller) capacity() int {
	const usualEventBytes = 1 << 10
	return int(min(maxEvents, c.Store.MaxSize()/16/usualEventBytes))
}

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

// Client is the part of fetch.Client that the controller uses.
type Client interface {
	Object(ctx context.Context, r fetch.Request) (wire.Object, error)
}

// Keyring is the part of identity.Keyring that the controller uses.
type Keyring interface {
	Node() (identity.Identity, bool)
	Own() upstream.Credential
}

// Options are what the controller works with.
type Options struct {
	Store   *store.Store
	Cache   *cache.Cache
	Client  Client
	Keyring Keyring
	Link    controller.Link
}

// queuedEvent is one Event on disk. Its key is namespace/name.
type queuedEvent struct {
	Sequence uint64 `json:"sequence"`
	// Event is as its client last wrote it.
	Event *corev1.Event `json:"event"`
	// Earlier counts the occurrences that were merged in from Events of other names. FirstSeen is the first of them.
	Earlier   int32       `json:"earlier,omitempty"`
	FirstSeen metav1.Time `json:"firstSeen,omitzero"`
}

// indexEntry is the part of a queued Event that stays in memory.
type indexEntry struct {
	sequence uint64
	dedupKey string
	isOwn    bool
}

func (q queuedEvent) indexEntry() indexEntry {
	return indexEntry{q.Sequence, dedupKey(q.Event), q.Event.Source.Component == component}
}

// merged returns the Event with the occurrences that were merged into it, as it is created upstream.
func (q queuedEvent) merged() *corev1.Event {
	event := q.Event.DeepCopy()
	event.ObjectMeta = metav1.ObjectMeta{
		Namespace: event.Namespace, Name: event.Name, Labels: event.Labels, Annotations: event.Annotations,
	}
	event.Count += q.Earlier
	if !q.FirstSeen.IsZero() {
		event.FirstTimestamp = q.FirstSeen
	}
	return event
}

// Controller implements event-outbox.
type Controller struct {
	Options
	table *store.Table[queuedEvent]
	// ready is signalled when an Event is queued or the link comes up.
	ready wake.Signal

	mu       sync.Mutex
	queued   map[string]indexEntry
	sequence uint64
	counts   counts
}

// counts is the debug page.
type counts struct {
	Waiting   int `json:"waiting"`
	Merged    int `json:"merged"`
	Delivered int `json:"delivered"`
	Dropped   int `json:"dropped"`
}

// New returns the controller, with the Events that earlier runs left on disk.
func New(o Options) *Controller {
	c := &Controller{
		Options: o, table: store.NewTable[queuedEvent](o.Store, "outbox"),
		ready: wake.New(), queued: map[string]indexEntry{},
	}
	c.table.Load(func(key string, q queuedEvent) {
		c.queued[key] = q.indexEntry()
		c.sequence = max(c.sequence, q.Sequence)
	})
	o.Link.OnUp(c.ready.Send)
	return c
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() counts {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.counts.Waiting = len(c.queued)
		return c.counts
	})
}

// Discard empties the outbox.
func (c *Controller) Discard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.queued {
		c.remove(key, &c.counts.Dropped)
	}
}

// remove takes an Event out of the outbox, and counts it. The caller holds c.mu.
func (c *Controller) remove(key string, counter *int) {
	delete(c.queued, key)
	c.table.Delete(key)
	*counter++
}

// oldest returns the key of the Event that was queued first, or "". It looks only at those that among picks, if that
// is not nil. The caller holds c.mu.
func (c *Controller) oldest(among func(indexEntry) bool) (key string) {
	for candidate, s := range c.queued {
		if (among == nil || among(s)) && (key == "" || s.sequence < c.queued[key].sequence) {
			key = candidate
		}
	}
	return key
}
