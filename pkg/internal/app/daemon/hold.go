package daemon

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/hold"
)

func (d *daemon) newHolder(on bool) *hold.Holder {
	return hold.New(hold.Options{
		Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, Off: !on, Log: d.Log,
		Record: d.recordEvent, Released: d.rewriter.Notify,
		Ping:             func(ctx context.Context) error { return d.Client.Ping(ctx, d.Identities.Own()) },
		DeletionsChanged: func() { d.overlay.HoldsChanged() },
	})
}

// recordEvent drops the Event if event-outbox is not running.
func (d *daemon) recordEvent(event *corev1.Event) {
	if events, running := d.manager.Running(outbox.Name).(*outbox.Controller); running {
		events.Record(event)
	}
}
