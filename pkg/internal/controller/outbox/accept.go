package outbox

import (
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

	errNotTaken = errors.New("the outbox does not take this write")
)

// repeat is all that client-go changes when an Event happens again.
type repeat struct {
	Count         int32       `json:"count"`
	LastTimestamp metav1.Time `json:"lastTimestamp"`
	Message       string      `json:"message"`
}

func queryOf(namespace, name string) request.Query {
	return request.Query{Resource: events, Form: request.Whole, Namespace: namespace, Name: name}
}

func likeness(e *corev1.Event) string {
	about := e.InvolvedObject
	parts := []string{e.Namespace, e.Source.Component, about.Kind, about.Name, string(about.UID), about.FieldPath, e.Type, e.Reason, e.Message}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return string(sum[:16])
}

// Accept takes the node's creation or repeat of an Event, and returns the Event as it now stands.
func (c *Controller) Accept(client cache.Client, info *request.Info, contentType string, body []byte) (wire.Object, error) {
	node, _ := c.Identities.Node()
	query := info.Query
	if client.Identity != node.ID || query.Resource != events || query.Namespace == "" || info.Subresource != "" ||
		len(body) > maxEventBytes || !c.Cache.Policy().Stores(events.String()) || c.Store.Stats().Problem != nil {
		return wire.Object{}, errNotTaken
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var l letter
	switch {
	case info.Verb == request.Create && query.Name == "":
		l.Event = created(query.Namespace, contentType, body)
	case info.Verb == request.Patch && (contentType == string(types.StrategicMergePatchType) || contentType == string(types.MergePatchType)):
		l = c.repeated(client, query, body)
	}
	if l.Event == nil {
		return wire.Object{}, errNotTaken
	}
	c.add(l)
	item, err := scheme.Encode(l.Event, info.Encoding())
	return wire.Object{Type: eventType, Item: item}, err
}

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

func (c *Controller) repeated(client cache.Client, query request.Query, body []byte) letter {
	l, queued := c.table.Get(query.Namespace + "/" + query.Name)
	if !queued {
		l.Event = c.stored(client, query)
	}
	if l.Event == nil {
		return l
	}
	change := repeat{l.Event.Count, l.Event.LastTimestamp, l.Event.Message}
	if unknown, err := kjson.UnmarshalStrict(body, &change); err != nil || len(unknown) > 0 {
		return letter{}
	}
	l.Event = l.Event.DeepCopy()
	l.Event.Count, l.Event.LastTimestamp, l.Event.Message = change.Count, change.LastTimestamp, change.Message
	return l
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

// add folds in a waiting Event that says the same under another name, as after each restart of kubelet.
func (c *Controller) add(l letter) {
	key, like := l.Event.Namespace+"/"+l.Event.Name, likeness(l.Event)
	for otherKey, s := range c.letters {
		if s.likeness != like || otherKey == key {
			continue
		}
		// One with a UID exists upstream, and must be updated there.
		if other, ok := c.table.Get(otherKey); ok && other.Event.UID == "" && l.Event.UID == "" {
			l.Earlier += other.Earlier + other.Event.Count
			if l.FirstSeen = other.FirstSeen; l.FirstSeen.IsZero() {
				l.FirstSeen = other.Event.FirstTimestamp
			}
			c.remove(otherKey, &c.counts.Merged)
		}
	}
	c.sequence++
	l.Sequence = c.sequence
	c.letters[key] = summary{l.Sequence, like}
	c.table.Put(key, l)
	if len(c.letters) > maxEvents {
		c.remove(c.oldest(), &c.counts.Dropped)
	}
	c.added.Send()
}
