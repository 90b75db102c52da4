package outbox

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// component is the source of Holdfast's own Events.
const component = "holdfast"

// Record queues an Event of Holdfast's own.
func (c *Controller) Record(about corev1.ObjectReference, host, reason, message string) {
	now := metav1.Now()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.add(queuedEvent{Event: &corev1.Event{
		// A name that is made of the object's and the time, as kubelet's are, could be too long, or repeat after a boot
		// with no clock.
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(about.Namespace, metav1.NamespaceDefault), Name: component + "." + strings.ToLower(rand.Text()),
		},
		InvolvedObject: about, Source: corev1.EventSource{Component: component, Host: host},
		Type: corev1.EventTypeNormal, Reason: reason, Message: message,
		Count: 1, FirstTimestamp: now, LastTimestamp: now,
	}})
}

// Waiting returns the Events that have not been delivered, as they will be.
func (c *Controller) Waiting() (waiting []*corev1.Event) {
	c.mu.Lock()
	keys := slices.Collect(maps.Keys(c.queued))
	c.mu.Unlock()
	for _, key := range keys {
		if q, found := c.table.Get(key); found {
			event := q.merged()
			event.CreationTimestamp = event.FirstTimestamp
			waiting = append(waiting, event)
		}
	}
	return waiting
}
