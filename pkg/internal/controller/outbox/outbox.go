// Package outbox is the event-outbox controller. It keeps the node's Events
// from an outage on disk, and delivers them afterwards with their own timestamps.
package outbox

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Name is the controller's name.
const Name = "event-outbox"

const (
	// maxEvents bounds the outbox. The oldest makes way.
	maxEvents = 1000
	// deliverEvery is kubelet's own rate on a slow link: five a second.
	deliverEvery = 200 * time.Millisecond
)

var (
	_ controller.Interface  = (*Controller)(nil)
	_ controller.Debuggable = (*Controller)(nil)
)

// letter is one Event on disk.
type letter struct {
	Sequence uint64 `json:"sequence"`
	// Event is as its client last wrote it.
	Event *corev1.Event `json:"event"`
	// Earlier counts the repeats of it under other names, of which FirstSeen is the start.
	Earlier   int32       `json:"earlier,omitempty"`
	FirstSeen metav1.Time `json:"firstSeen,omitzero"`
}

// summary is what stays in memory.
type summary struct {
	sequence uint64
	likeness string
}

// Controller implements event-outbox.
type Controller struct {
	controller.Environment
	table *store.Table[letter]
	added wake.Signal

	mu       sync.Mutex
	letters  map[string]summary
	sequence uint64
	counts   counts
}

type counts struct {
	Waiting   int `json:"waiting"`
	Merged    int `json:"merged"`
	Delivered int `json:"delivered"`
	Dropped   int `json:"dropped"`
}

// Init implements controller.InitFunc.
func Init(_ context.Context, env controller.Environment) (controller.Interface, bool, error) {
	c := &Controller{Environment: env, table: store.NewTable[letter](env.Store, "outbox"), added: wake.New(), letters: map[string]summary{}}
	c.table.Load(func(key string, l letter) {
		c.letters[key], c.sequence = summary{l.Sequence, likeness(l.Event)}, max(c.sequence, l.Sequence)
	})
	env.Guard.OnChecked(c.added.Send)
	return c, env.Store.Stats().Available, nil
}

// Name implements controller.Interface.
func (*Controller) Name() string { return Name }

// DebuggingHandler implements controller.Debuggable.
func (c *Controller) DebuggingHandler() http.Handler {
	return controller.JSONPage(func() counts {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.counts.Waiting = len(c.letters)
		return c.counts
	})
}

// Discard empties the outbox.
func (c *Controller) Discard() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key := range c.letters {
		c.remove(key, &c.counts.Dropped)
	}
}

func (c *Controller) remove(key string, counter *int) {
	delete(c.letters, key)
	c.table.Delete(key)
	*counter++
}

func (c *Controller) oldest() (key string) {
	for candidate, s := range c.letters {
		if key == "" || s.sequence < c.letters[key].sequence {
			key = candidate
		}
	}
	return key
}

// Run implements controller.Interface.
func (c *Controller) Run(ctx context.Context) {
	for wait := deliverEvery; controller.Sleep(ctx, controller.Jitter(wait)); {
		c.mu.Lock()
		key := c.oldest()
		sequence := c.letters[key].sequence
		c.mu.Unlock()
		if key == "" || !c.Pool.IsOnline() || !c.Guard.IsChecked() {
			select {
			case <-c.added:
			case <-ctx.Done():
			}
			wait = deliverEvery
			continue
		}
		counter := &c.counts.Dropped
		if l, ok := c.table.Get(key); ok {
			err := c.deliver(ctx, l)
			if err != nil && !isFinal(fetch.Code(err)) {
				wait = min(2*wait, time.Minute)
				continue
			}
			if err == nil {
				counter = &c.counts.Delivered
			}
		}
		wait = deliverEvery
		c.mu.Lock()
		if s, ok := c.letters[key]; ok && s.sequence == sequence {
			c.remove(key, counter)
		}
		c.mu.Unlock()
	}
}

func isFinal(code int) bool {
	return code >= http.StatusBadRequest && code < http.StatusInternalServerError && code != http.StatusUnauthorized && code != http.StatusTooManyRequests
}

// deliver can be repeated, since an Event has a name.
func (c *Controller) deliver(ctx context.Context, l letter) error {
	event := l.Event.DeepCopy()
	event.ObjectMeta = metav1.ObjectMeta{Namespace: event.Namespace, Name: event.Name, Labels: event.Labels, Annotations: event.Annotations}
	if event.Count += l.Earlier; !l.FirstSeen.IsZero() {
		event.FirstTimestamp = l.FirstSeen
	}
	query := queryOf(event.Namespace, event.Name)
	post := fetch.Request{Credential: c.Identities.Own(), Method: http.MethodPost, Path: query.Path(), Accept: wire.MediaProtobuf, ContentType: wire.MediaJSON}
	post.Body, _ = json.Marshal(event) // It was decoded from JSON.
	_, err := c.Client.Object(ctx, post)
	if fetch.Code(err) != http.StatusConflict {
		return err
	}
	// Since the link came back, its client may have taken it further.
	who, _ := c.Identities.Node()
	if known := c.stored(cache.Client{Identity: who.ID}, query); known != nil && known.Count >= event.Count {
		return nil
	}
	patch := post
	patch.Method, patch.Path, patch.ContentType = http.MethodPatch, query.Path()+"/"+event.Name, string(types.MergePatchType)
	patch.Body, _ = json.Marshal(repeat{event.Count, event.LastTimestamp, event.Message})
	_, err = c.Client.Object(ctx, patch)
	return err
}
