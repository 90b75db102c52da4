package daemon

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/outage"
)

func (d *daemon) wireOutages() {
	d.outages = outage.Load(d.Store, d.Pool)
	d.Pool.Subscribe(func(upstream.Change) { d.outages.Update() })
	// If an outage ended while Holdfast was not running, the pool has no change to announce.
	d.Guard.OnChecked(d.outages.Update)
}
