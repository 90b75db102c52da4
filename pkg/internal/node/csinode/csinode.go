// Package csinode keeps kubelet from exiting over its CSINode during an outage.
//
// At its start, kubelet waits without limit until a GET of its CSINode at resourceVersion 0 gives 200 or 404. Then it
// has about 140 s to create or update the object, and exits if it cannot. But until that has worked, it registers no
// CSI driver. So the GET must be answered whenever kubelet would have nothing to write, and only then.
package csinode

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
)

// Resource is that of CSINodes.
var Resource = request.Resource{Group: storagev1.GroupName, Version: "v1", Plural: "csinodes"}

// Guard refuses a GET of the CSINode if the answer would lead kubelet to a write that it must make or exit. One such
// write, of the list of migrated plugins, is harmless to leave out, so Rule shows kubelet that one as already made.
type Guard struct {
	Cache *cache.Cache
	// migrated is the list of migrated plugins that kubelet has failed to write during this outage.
	migrated atomic.Pointer[string]
}

// HandleOffline implements proxy.OfflineHandler. It only ever refuses, and leaves the answer itself to the cache.
func (g *Guard) HandleOffline(call *request.Call) (*request.Response, error) {
	if call.Verb != request.Get || call.Query.Resource != Resource {
		return nil, nil
	}
	g.Cache.FlushFor(call)
	return nil, g.checkGet(cache.ClientOf(call), call.Info)
}

func (g *Guard) checkGet(client cache.Client, info *request.Info) error {
	item, found, err := g.Cache.Object(client, info.Query)
	if err == nil && !found {
		return errors.New("an absent CSINode cannot be created offline")
	}
	meta, err := item.ObjectMeta()
	if !found || err != nil || !info.AnyRV {
		return nil //nolint:nilerr // The read itself says what is wrong.
	}
	isNode := func(owner metav1.OwnerReference) bool { return owner.Kind == "Node" }
	i := slices.IndexFunc(meta.OwnerReferences, isNode)
	if i < 0 {
		return nil
	}
	node, found, _ := g.Cache.Object(client, request.Query{Resource: request.Core("nodes"), Name: info.Query.Name})
	if owner, err := node.ObjectMeta(); !found || err != nil || owner.UID != meta.OwnerReferences[i].UID {
		return errors.New("the Node that owns this CSINode is not the stored one, and kubelet would have to replace it")
	}
	return nil
}

// Observe implements proxy.Observer. It notices a kubelet of another version, which lists other plugins as migrated.
func (g *Guard) Observe(o request.Outcome) {
	if o.Query.Resource != Resource || !o.IsThisNode {
		return
	}
	var wanted storagev1.CSINode
	if o.Offline && o.Verb == request.Update && o.Code == http.StatusServiceUnavailable &&
		scheme.DecodeBody(o.HTTP.Header.Get("Content-Type"), o.Body, &wanted) == nil {
		g.migrated.Store(new(wanted.Annotations[corev1.MigratedPluginsAnnotationKey]))
	}
}

// SetOnline ends the rewrite with the outage. kubelet writes the annotation at its next start, or next registration.
func (g *Guard) SetOnline(online bool) {
	if online {
		g.migrated.Store(nil)
	}
}

// Rule shows kubelet the annotation that it has tried to write, so that its next try finds nothing to do.
func (g *Guard) Rule() rewrite.Rule {
	return rewrite.Rule{
		Name: rewrite.CSIMigration, Resource: Resource, Kind: "CSINode", KubeletOnly: true, KeepsVersion: true,
		Active: func() bool { return g.migrated.Load() != nil },
		Edit: rewrite.Editing(func(node *storagev1.CSINode) {
			wanted := g.migrated.Load()
			if wanted != nil && *wanted != node.Annotations[corev1.MigratedPluginsAnnotationKey] {
				metav1.SetMetaDataAnnotation(&node.ObjectMeta, corev1.MigratedPluginsAnnotationKey, *wanted)
			}
		}),
	}
}
