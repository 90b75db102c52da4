package daemon

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/console"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/override"
)

func (d *daemon) newConsole() *console.Console {
	return console.New(console.Options{
		Cache: d.Cache, NodeName: d.NodeName, RuntimeEndpoint: d.Config.ContainerRuntimeEndpoint,
		ShowPod: d.holder.Show, ShowConfigMap: d.overrides.Show, Record: d.recordEvent,
		Document: func(info *request.Info, r *http.Request) (*request.Response, error) {
			node, _ := d.Identities.Node()
			return d.proxy.Replay.Replay(&request.Call{Info: info, HTTP: r, Identity: node.ID})
		},
		WaitingEvents: func() []*corev1.Event {
			if events, running := d.manager.Running(outbox.Name).(*outbox.Controller); running {
				return events.Waiting()
			}
			return nil
		},
	})
}

func (d *daemon) openConsole(_ context.Context, asked admin.ConsoleRequest) (admin.Console, error) {
	token, err := d.console.Open(asked.TTL)
	return admin.Console{Node: d.NodeName(), Server: "https://" + d.Config.Listen, CA: d.authority.PEM, Token: token}, err
}

func (d *daemon) newOverrides(on bool) *override.Overrides {
	return override.New(override.Options{
		Store: d.Store, Cache: d.Cache, NodeName: d.NodeName, Retained: d.holder.Retained, Off: !on,
		Changed: d.rewriter.Notify, Record: d.recordEvent,
	})
}

func (d *daemon) override(ctx context.Context, asked admin.OverrideRequest) (override.Result, error) {
	if len(asked.Data) == 0 {
		return d.overrides.Undo(ctx, asked.Namespace, asked.Name)
	}
	return d.overrides.Set(ctx, asked.Namespace, asked.Name, asked.Data)
}

// recordEvent logs what has been done on the node, and leaves an Event of it if event-outbox is running.
func (d *daemon) recordEvent(about corev1.ObjectReference, reason, message string) {
	d.Log.Info(message, "reason", reason, "kind", about.Kind, "namespace", about.Namespace, "name", about.Name)
	if events, running := d.manager.Running(outbox.Name).(*outbox.Controller); running {
		events.Record(about, d.NodeName(), reason, message)
	}
}
