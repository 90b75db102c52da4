package outbox

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	kjson "sigs.k8s.io/json"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const maxEventBytes = 16 << 10

var (
	events    = request.Core("events")
	eventType = wire.Type{APIVersion: "v1", Kind: "Event"}

	errNotAccepted = errors.New("the outbox does not take this write")
)

// repeatPatch is all that client-go changes when an Event happens again.
type repeatPatch struct {
	Count         int32       `json:"count"`
	LastTimestamp metav1.Time `json:"lastTimestamp"`
	Message       string      `json:"message"`
}

func queryOf(namespace, name string) request.Query {
	return request.Query{Resource: events, Form: request.Whole, Namespace: namespace, Name: name}
}

// dedupKey is the same for two Events that say the same thing about the same object, whatever their names.
func dedupKey(e *corev1.Event) string {
	about := e.InvolvedObject
	parts := []string{
		e.Namespace, e.Source.Component, about.Kind, about.Name, string(about.UID), about.FieldPath,
		e.Type, e.Reason, e.Message,
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return string(sum[:16])
}

// Accept queues the node's creation of an Event, or its patch for a repeat of one, and returns the Event as it now
// stands. It returns an error for any other write.
func (c *Controller) Accept(
	client cache.Client, info *request.Info, contentType string, body []byte,
) (wire.Object, error) {
	node, _ := c.Keyring.Node()
	query := info.Query
	if client.Identity != node.ID || query.Resource != events || query.Namespace == "" || info.Subresource != "" ||
		len(body) > maxEventBytes || !c.Cache.Policy().Stores(events.String()) || c.Store.Stats().Problem != nil {
		return wire.Object{}, errNotAccepted
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	isMerge := contentType == string(types.StrategicMergePatchType) || contentType == string(types.MergePatchType)
	var q queuedEvent
	switch {
	case info.Verb == request.Create && query.Name == "":
		q.Event = created(query.Namespace, contentType, body)
	case info.Verb == request.Patch && isMerge:
		q = c.repeated(client, query, body)
	}
	if q.Event == nil {
		return wire.Object{}, errNotAccepted
	}
	c.add(q)
	item, err := scheme.Encode(q.Event, info.Encoding())
	return wire.Object{Type: eventType, Item: item}, err
}

// created decodes the body of a create. It returns nil if that is invalid, or has fields that decoding would lose.
func created(namespace, contentType string, body []byte) *corev1.Event {
	encoding, ok := wire.EncodingOf(contentType)
	object, err := wire.ParseObject(encoding, body)
	if !ok || err != nil {
		return nil
	}
	object.Type = eventType
	event := &corev1.Event{}
	if !render.DecodesWhole(object) || scheme.Decode(object.Item, event) != nil || !request.IsName(event.Name) ||
		event.Namespace != "" && event.Namespace != namespace {
		return nil
	}
	event.TypeMeta, event.Namespace = metav1.TypeMeta{}, namespace
	return event
}

// repeated applies a patch to a queued or cached Event. The result has no Event if the patch is more than a repeat.
func (c *Controller) repeated(client cache.Client, query request.Query, body []byte) queuedEvent {
	q, isQueued := c.table.Get(query.Namespace + "/" + query.Name)
	if !isQueued {
		q.Event = c.stored(client, query)
	}
	if q.Event == nil {
		return q
	}
	change := repeatPatch{q.Event.Count, q.Event.LastTimestamp, q.Event.Message}
	if unknown, err := kjson.UnmarshalStrict(body, &change); err != nil || len(unknown) > 0 {
		return queuedEvent{}
	}
	q.Event = q.Event.DeepCopy()
	q.Event.Count, q.Event.LastTimestamp, q.Event.Message = change.Count, change.LastTimestamp, change.Message
	return q
}

// stored returns the Event as upstream last answered a write of it, or nil.
func (c *Controller) stored(client cache.Client, query request.Query) *corev1.Event {
	event := &corev1.Event{}
	if item, found, _ := c.Cache.Object(client, query); !found || scheme.Decode(item, event) != nil {
		return nil
	}
	event.ManagedFields = nil
	return event
}

// add queues an Event, and merges into it any queued one that says the same under another name. kubelet makes up new
// names after each of its restarts.
func (c *Controller) add(q queuedEvent) {
	key, dedup := q.Event.Namespace+"/"+q.Event.Name, dedupKey(q.Event)
	for otherKey, s := range c.queued {
		if s.dedupKey != dedup || otherKey == key {
			continue
		}
		// An Event with a UID already exists upstream and must be updated there, so it is not merged.
		if other, ok := c.table.Get(otherKey); ok && other.Event.UID == "" && q.Event.UID == "" {
			q.Earlier += other.Earlier + other.Event.Count
			q.FirstSeen = other.FirstSeen
			if q.FirstSeen.IsZero() {
				q.FirstSeen = other.Event.FirstTimestamp
			}
			c.remove(otherKey, &c.counts.Merged)
		}
	}
	c.sequence++
	q.Sequence = c.sequence
	c.queued[key] = q.indexEntry()
	c.table.Put(key, q)
	for len(c.queued) > c.capacity() {
		// kubelet's Events can fill the outbox, and must not push out the record of what was done on the node.
		c.remove(cmp.Or(c.oldest(func(e indexEntry) bool { return !e.isOwn }), c.oldest(nil)), &c.counts.Dropped)
	}
	c.ready.Send()
}
