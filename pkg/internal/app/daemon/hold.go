package daemon

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/hold"
)

func (d *daemon) newHolder(on bool) *hold.Holder {
	return hold.New(hold.Options{
		Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, Off: !on,
		Record: d.recordEvent, Released: d.rewriter.Notify,
		Ping:             func(ctx context.Context) error { return d.Client.Ping(ctx, d.Identities.Own()) },
		DeletionsChanged: func() { d.overlay.HoldsChanged() },
	})
}

func (d *daemon) release(ctx context.Context, pod admin.ObjectName) (admin.Released, error) {
	updates, err := d.holder.Release(ctx, pod.Namespace, pod.Name)
	return admin.Released{Updates: updates}, err
}
