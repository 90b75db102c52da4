package install

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/condition"
)

// removeConditionWithin is short, so that a forced uninstall during an outage is not held up.
const removeConditionWithin = 15 * time.Second

// removeCondition keeps the Node from saying that it is ready for an outage once Holdfast has gone. It must follow the
// stop of the service, which would put the condition back. A failure is only a warning.
func (in *Installer) removeCondition(ctx context.Context, s *setup) {
	what := "remove the condition " + string(condition.Type) + " from the Node"
	remove := func(ctx context.Context) error { return in.node.removeCondition(ctx, s.Direct) }
	if err := in.stepWithTimeout(ctx, removeConditionWithin, what, remove); err != nil {
		in.print("Warning: " + err.Error())
		in.print("  Remove it with: kubectl patch node NODE --subresource=status -p '" + condition.Removal + "'")
	}
}

func (liveNode) removeCondition(ctx context.Context, kubeconfig string) error {
	c, err := newClient(ctx, kubeconfig)
	if err != nil {
		return err
	}
	target := c.server + "/api/v1/nodes/" + c.nodeName + "/status"
	req, err := http.NewRequestWithContext(ctx, http.MethodPatch, target, strings.NewReader(condition.Removal))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", string(types.StrategicMergePatchType))
	if err := c.send(req, &struct{}{}); !errors.Is(err, errNotFound) {
		return err
	}
	return nil
}
