package daemon

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/nodecondition"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
)

// newNodeCondition needs no store: a node that has no cache must say so.
func (d *daemon) newNodeCondition(context.Context) (controller.Interface, bool, error) {
	return nodecondition.New(nodecondition.Options{
		Node:        nodecondition.OwnNode{Cache: d.Cache, Client: d.Client, Keyring: d.Identities.Keyring, Name: d.NodeName},
		Check:       func(ctx context.Context) check.Report { return d.lastCheck.refresh(ctx, d.check) },
		Fingerprint: func() uint64 { return d.checker().Fingerprint(d.statusWithNames(), d.Cache.Entries()) },
		Link:        checkedLink{d.Pool, d.Guard}, Outages: d.outages.Outages, Now: d.Pool.Now,
		Version: version.String(), Log: d.Log,
	}), true, nil
}

// checkAndPublish is holdfast check, run by hand.
func (d *daemon) checkAndPublish(ctx context.Context) check.Report {
	report := d.lastCheck.refresh(ctx, d.check)
	if c, running := d.manager.Running(nodecondition.Name).(*nodecondition.Controller); running {
		c.Publish(ctx, report)
	}
	return report
}
