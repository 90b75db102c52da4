// Package hold keeps a pod's deletion, and changes that would restart it, from kubelet until the time that the pod's
// annotation names. A link that returns for a moment can then not leave the node with neither the pod nor its
// successor.
//
// The stored views stay true to upstream. The rewrite in rule.go notes what kubelet was first shown of each annotated
// pod, and goes on showing it that. Only release.go moves it on. objects.go keeps the Secrets and ConfigMaps that such
// a pod uses, and report.go tells people what is waiting.
package hold

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/wake"
)

// Options configure a Holder.
type Options struct {
	Store    *store.Store
	Cache    *cache.Cache
	NodeName func() string
	// Off is set if the rewrite is turned off. Whatever was held is then let go.
	Off bool
	// Ping fails unless upstream answers now.
	Ping func(context.Context) error
	// Released is called with the UID of each pod that kubelet must be sent again.
	Released func(inputs ...string)
	// DeletionsChanged is called when the answers of Postpones or HoldsDeletion have changed.
	DeletionsChanged func()
	// Record sends an Event upstream, at once or when the link is back.
	Record func(about corev1.ObjectReference, reason, message string)
}

// Holder tracks the node's annotated pods.
type Holder struct {
	options     Options
	podTable    *store.Table[podRow]
	objectTable *store.Table[objectRow]
	wake        wake.Signal
	// deletions is what the edits of endpoints read, once for each endpoint.
	deletions atomic.Pointer[deletions]

	// working orders Run's passes and the releases, which both read the store between their changes.
	working sync.Mutex
	// listed is the version of kubelet's stored pod list that Run has last looked through.
	listed wire.RV
	// kubelet is the identity that has that list, or last had it.
	kubelet string

	// mu is never held while the store is read, since the rewrite waits for it inside a read transaction.
	mu sync.Mutex
	// pods is keyed by namespace/name.
	pods    map[string]*trackedPod
	objects map[request.Query]*trackedObject
	// onlineSince is zero while offline.
	onlineSince time.Time
}

// podRow is an annotated pod, as it is stored.
type podRow struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	// Schedule is the annotation's value, which is valid.
	Schedule string `json:"schedule"`
	// Shown is what kubelet is shown, and Latest what upstream has.
	Shown  podState `json:"shown"`
	Latest podState `json:"latest"`
	// Uses are its Secrets and ConfigMaps.
	Uses []request.Query `json:"uses,omitempty"`
	// Since is when an update began to wait, and zero while none does.
	Since time.Time `json:"since,omitzero"`
}

type trackedPod struct {
	podRow
	// newest is the highest version that has been seen since the link came up. An older one is from a source that lags.
	newest wire.RV
	// announced is the message of the last Event that said what is held, and announcedAt its time.
	announced   string
	announcedAt time.Time
}

func (p podRow) key() string { return wire.Meta{Namespace: p.Namespace, Name: p.Name}.Key() }

func (p podRow) schedule() Schedule {
	schedule, _ := ParseSchedule(p.Schedule) // No pod is tracked whose value is invalid.
	return schedule
}

// New loads what was held when Holdfast last ran.
func New(options Options) *Holder {
	h := &Holder{
		options:     options,
		podTable:    store.NewTable[podRow](options.Store, "held-pods"),
		objectTable: store.NewTable[objectRow](options.Store, "held-objects"),
		wake:        wake.New(), onlineSince: time.Now(),
		pods: map[string]*trackedPod{}, objects: map[request.Query]*trackedObject{},
	}
	h.podTable.Load(func(key string, row podRow) { h.pods[key] = &trackedPod{podRow: row} })
	h.objectTable.Load(func(_ string, row objectRow) { h.objects[row.Query] = newTrackedObject(row.objectInfo) })
	if options.Off {
		h.Reset()
	}
	h.deletions.Store(new(h.currentDeletions()))
	return h
}

// Reset forgets every pod and object.
func (h *Holder) Reset() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, pod := range h.pods {
		h.forget(pod)
	}
	for _, object := range h.objects {
		h.forgetObject(object)
	}
}

// SetOnline takes the state of the link.
func (h *Holder) SetOnline(online bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case !online:
		h.onlineSince = time.Time{}
	case h.onlineSince.IsZero():
		h.onlineSince = time.Now()
		// etcd may have been restored meanwhile, and then gives lower versions.
		for _, pod := range h.pods {
			pod.newest = 0
		}
	}
}

// save stores a pod that has changed, and has Run look at it. The caller holds h.mu.
func (h *Holder) save(pod *trackedPod) {
	h.pods[pod.key()] = pod
	h.podTable.Put(pod.key(), pod.podRow)
	h.wake.Send()
}

// forget is called with h.mu held.
func (h *Holder) forget(pod *trackedPod) {
	delete(h.pods, pod.key())
	h.podTable.Delete(pod.key())
	h.wake.Send()
}

// IsOff reports whether the rewrite is turned off, so that annotations hold nothing.
func (h *Holder) IsOff() bool { return h.options.Off }
