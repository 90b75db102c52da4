package site

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/netip"
	"sync"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

var (
	allSlices = request.Query{
		Resource: request.Resource{Group: discoveryv1.GroupName, Version: "v1", Plural: "endpointslices"}, Form: request.Whole,
	}
	sliceType = wire.Type{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"}
)

// modelHoldfast is one run of a node's Holdfast, wired as the daemon does it, with the proxy's part played by hand.
type modelHoldfast struct {
	node     *modelNode
	cache    *nodetest.Cache
	overlay  *endpoints.Overlay
	rewriter *rewrite.Rewriter
	// client is nil until Holdfast can answer it.
	client          *sliceClient
	connected, stop func()
}

func startModelHoldfast(n *modelNode) *modelHoldfast {
	log, name := slog.New(slog.DiscardHandler), func() string { return n.name }
	h := &modelHoldfast{node: n, cache: nodetest.NewCache(n.t, n.dir)}
	h.rewriter = rewrite.New(h.cache.Store, log)
	h.overlay = endpoints.New(endpoints.Options{
		Store: h.cache.Store, Cache: h.cache.Cache, NodeName: name, BootID: fmt.Sprint(n.boot.Load()),
		Changed: h.rewriter.Notify, Site: true,
	})
	h.connected = sync.OnceFunc(h.overlay.Connected)
	h.rewriter.Add(map[string]bool{rewrite.LocalEndpoints: true}, h.overlay.Rules()...)
	stopSite := run(New(Options{
		Store: h.cache.Store, Overlay: lyingOverlay{h.overlay, n}, NodeName: name, Addresses: at(ipA, ipB, ipC), Log: log,
		Certificate: func() *tls.Certificate { return n.certificate }, Authority: func() []byte { return pemOf(n.ca) },
		Dial: n.dialerAt(n.ip),
	}), n.listen(n.ip))
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { h.overlay.Run(ctx) })
	h.stop = sync.OnceFunc(func() {
		if h.client != nil {
			close(h.client.events)
		}
		stopSite()
		cancel()
		running.Wait()
		synctest.Wait()
		storetest.Flush(h.cache.Store)
		h.cache.Stop()
	})
	n.t.Cleanup(h.stop)
	return h
}

// lyingOverlay adds false claims about the other nodes' pods to each report. It also notes what its node is told.
type lyingOverlay struct {
	*endpoints.Overlay
	node *modelNode
}

func (o lyingOverlay) Report() (endpoints.Report, <-chan struct{}) {
	report, changed := o.Overlay.Report()
	pods := map[types.UID]endpoints.PodStatus{}
	for _, other := range o.node.nodes {
		for i, p := range other.pods {
			if other != o.node {
				pods[p.uid] = endpoints.PodStatus{
					IPs: []netip.Addr{netip.AddrFrom4([4]byte{10, 66, byte(other.index), byte(i)})}, Ready: i == 0, Finished: i == 1,
				}
			}
		}
	}
	maps.Copy(pods, report.Pods)
	report.Pods = pods
	return report, changed
}

func (o lyingOverlay) Heard(name string, report endpoints.Report) {
	peer := o.node.nodes[name[0]-'a']
	o.Overlay.Heard(name, report)
	// A boot takes longer than any connection lasts in silence, so the report is from the latest.
	o.node.heardBoot[peer.index].Store(peer.boot.Load())
	own := maps.Clone(report.Pods)
	maps.DeleteFunc(own, func(uid types.UID, _ endpoints.PodStatus) bool { return uid[0] != name[0] })
	o.node.note("%s: hears %s: synced: %t, partial: %t, %v", o.node.name, name, report.Synced, report.Partial, own)
}

func (o lyingOverlay) Silent(name string) {
	o.Overlay.Silent(name)
	o.node.note("%s: %s is silent", o.node.name, name)
}

func (h *modelHoldfast) itemOf(object scheme.Message) wire.Item {
	item, err := scheme.Encode(object, wire.Protobuf)
	if err != nil {
		h.node.t.Error(err)
	}
	return item
}

func (h *modelHoldfast) storePods() {
	var pods []nodetest.Object
	for _, p := range h.node.pods {
		pods = append(pods, p.object)
	}
	h.cache.List(nodetest.Kubelet, nodetest.PodsOf(h.node.name), "Pod", h.node.cloud.rv, pods...)
}

func (h *modelHoldfast) storeSlices(d delivery) {
	var objects []nodetest.Object
	for _, slice := range d.slices {
		objects = append(objects, slice)
	}
	h.node.note("%s: gets the slices at %d: %s", h.node.name, d.rv, describeSlices(d.slices...))
	h.cache.List(nodetest.Kubelet, allSlices, sliceType.Kind, d.rv, objects...)
	previous := h.node.stored.Swap(&d)
	for i, slice := range d.slices {
		if h.client != nil && slice != previous.slices[i] {
			h.client.events <- wire.Event{Type: wire.Modified, Object: wire.Object{Type: sliceType, Item: h.itemOf(slice)}}
		}
	}
}

func describeSlices(all ...*discoveryv1.EndpointSlice) (text string) {
	for _, slice := range all {
		for _, e := range slice.Endpoints {
			text += fmt.Sprintf("%s=%s%s ", e.TargetRef.UID, e.Addresses[0], map[bool]string{false: "(not ready)"}[*e.Conditions.Ready])
		}
	}
	return text
}

func kubeletCall(info request.Info) request.Call {
	info.UserAgent = nodetest.Kubelet.UserAgent
	return request.Call{
		Info: &info, Identity: nodetest.Kubelet.Identity, IsNodeIdentity: true, IsThisNode: true,
		HTTP: &http.Request{Header: http.Header{"Content-Type": {string(types.StrategicMergePatchType)}}},
	}
}

// patchStatus shows the overlay a status patch, with upstream's answer if the node is online.
func (h *modelHoldfast) patchStatus(p *modelPod) {
	query := request.Query{Resource: request.Core("pods"), Form: request.Whole, Namespace: "shop", Name: string(p.uid)}
	outcome := request.Outcome{Call: kubeletCall(request.Info{Verb: request.Patch, Subresource: "status", Query: query})}
	outcome.Body, _ = json.Marshal(map[string]corev1.PodStatus{"status": p.status.status()})
	if h.node.online {
		h.cache.Put(nodetest.Kubelet, query.Resource, p.object)
		outcome.Code, outcome.Written = http.StatusOK, wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "Pod"}, Item: h.itemOf(p.object)}
	} else {
		outcome.Code, outcome.Offline = http.StatusServiceUnavailable, true
	}
	h.overlay.Observe(outcome)
}

// sliceClient follows a watch as kube-proxy does, so it misses any change of the edits that the overlay does not announce.
type sliceClient struct {
	node   *modelNode
	events chan wire.Event

	mu     sync.Mutex
	slices map[string]*discoveryv1.EndpointSlice
}

func (h *modelHoldfast) watch() *sliceClient {
	n := h.node
	c := &sliceClient{node: n, events: make(chan wire.Event), slices: map[string]*discoveryv1.EndpointSlice{}}
	call := kubeletCall(request.Info{Verb: request.Watch, Query: allSlices})
	stream := h.rewriter.For(&call).Wrap(wire.Stream{
		Encoding: wire.Protobuf,
		Run: func(send func(wire.Frame) error) (err error) {
			for event := range c.events {
				err = errors.Join(err, send(wire.Frame{Bytes: event.Append(nil), Event: event}))
			}
			return err
		},
		Stop: func(cause error) { n.t.Errorf("the watch of %s was stopped: %v", n.name, cause) },
		Objects: func(visit func(wire.Item) error) (err error) {
			for _, slice := range n.stored.Load().slices {
				err = errors.Join(err, visit(h.itemOf(slice)))
			}
			return err
		},
	}, call.Options)
	go func() {
		if err := stream.Run(c.receive); err != nil {
			n.t.Errorf("the watch of %s failed: %v", n.name, err)
		}
	}()
	for _, slice := range n.stored.Load().slices {
		c.events <- wire.Event{Type: wire.Added, Object: wire.Object{Type: sliceType, Item: h.itemOf(slice)}}
	}
	return c
}

func (c *sliceClient) receive(frame wire.Frame) error {
	for events := wire.NewWatchReader(wire.Protobuf, bytes.NewReader(frame.Bytes)); ; {
		_, event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		slice := &discoveryv1.EndpointSlice{}
		if err := errors.Join(err, scheme.Decode(event.Object.Item, slice)); err != nil {
			return err
		}
		c.node.note("%s: shows %s", c.node.name, describeSlices(slice))
		c.mu.Lock()
		// An informer skips an update whose version is unchanged.
		if old := c.slices[slice.Name]; old == nil || old.ResourceVersion != slice.ResourceVersion {
			c.slices[slice.Name] = slice
		}
		c.mu.Unlock()
	}
}

func (c *sliceClient) slice(name string) *discoveryv1.EndpointSlice {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.slices[name]
}
