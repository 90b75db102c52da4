package daemon

import (
	"context"
	"io"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/hold"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

func (d *daemon) newHolder(on bool) *hold.Holder {
	return hold.New(hold.Options{
		Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, Off: !on, Log: d.Log,
		Ping: d.ping, Record: d.recordEvent, Released: d.rewriter.Notify,
		DeletionsChanged: func() { d.overlay.HoldsChanged() },
	})
}

// ping fails unless the API server answers now. A refusal is an answer too.
func (d *daemon) ping(ctx context.Context) error {
	version := fetch.Request{Credential: d.Identities.Own(), Path: "/version"}
	err := d.Client.Stream(ctx, version, func(_ http.Header, body io.Reader) error {
		_, err := io.Copy(io.Discard, body)
		return err
	})
	if fetch.Code(err) == http.StatusForbidden {
		return nil
	}
	return err
}

// recordEvent drops the Event if event-outbox is not running.
func (d *daemon) recordEvent(event *corev1.Event) {
	if events, running := d.manager.Running(outbox.Name).(*outbox.Controller); running {
		events.Record(event)
	}
}
