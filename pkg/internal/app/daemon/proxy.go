package daemon

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/repair"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/component"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/noop"
	"github.com/holdfast-edge/holdfast/pkg/internal/proxy"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// newProxy plugs all that knows of a resource or a program into the pipeline, which knows of none.
func (d *daemon) newProxy(ctx context.Context) *proxy.Proxy {
	noOps := noop.Handler{Cache: d.Cache, Writes: d.Replayer.Writes, NodeName: d.NodeName}
	options := proxy.Options{
		Pool: d.Pool, Client: d.Client, Identities: d.Identities, Guard: d.Guard, Cache: d.Cache,
		Replay: replay.Handler{
			Replayer: d.Replayer, Cache: d.Cache, Credentials: credentials{d.Identities},
			WantDocument: func(cache.Client, replay.DocumentKey) {},
		},
		Interceptors:    []proxy.Interceptor{d.leases, d.newDiscovery()},
		OfflineHandlers: []proxy.OfflineHandler{d.csiNode, d.leases},
		Observers:       []proxy.Observer{noOps, d.csiNode, d.Starts, d.overlay, d.leases, d.Identities.Keyring},
		TransformerFor:  d.transformerFor,
		Retainer:        d.holder,
		Diverter:        d.console,
		ResumeLists:     d.Config.ResumeLists,
		Resumer:         &repair.Resumer{Cache: d.Cache, Client: d.Client},
		IsThisNode:      d.isThisNode,
		ComponentOf:     component.NewRecognizer(d.Store, d.NodeName).Of,
		IsCritical:      func(call *request.Call) bool { return call.IsThisNode && call.Is(request.Kubelet) },
		// Other clients would write the warning to their logs at each request.
		WarnedUserAgents: []string{"kubectl"},
		Metrics:          d.metrics, Log: d.Log, Stopping: ctx,
	}
	if d.Config.ShareWatches {
		options.Sharer = sharer{d.hub}
	}
	if c, running := d.manager.Running(repair.Name).(*repair.Controller); running {
		options.Replay.WantDocument = c.WantDocument
		options.Observers = append(options.Observers, c)
	}
	if c, running := d.manager.Running(outbox.Name).(*outbox.Controller); running {
		options.OfflineHandlers = append(options.OfflineHandlers, c)
	}
	// noOps refuses every write that it cannot answer, so no handler may follow it.
	options.OfflineHandlers = append(options.OfflineHandlers, noOps)
	return proxy.New(options)
}

func (d *daemon) transformerFor(call *request.Call) proxy.Transformer {
	// No rewrite applies to Leases.
	if t := d.leases.For(call); t != nil {
		return t
	}
	if t := d.rewriter.For(call); t != nil {
		return t
	}
	return nil
}

func (d *daemon) isThisNode(who identity.Identity) bool {
	node, _ := d.Identities.Node()
	return who.ID == node.ID || who.Name == "system:node:"+d.NodeName()
}

// credentials implements replay.Credentials, since the cache may not import upstream.
type credentials struct{ identity.Registry }

func (credentials) Describe(token string) (string, time.Time) {
	return identity.Hash(token), identity.Expiry(token)
}

func (c credentials) Learn(token string) { c.LearnIssued(token) }
