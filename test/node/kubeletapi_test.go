//go:build node

package node_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// kubeletAPI calls kubelet's own API as a local monitoring agent would. kubelet
// asks the API server about each caller, and forgets the answers in a reboot.
type kubeletAPI struct {
	web *web
	// admitted and stranger have the same rights, but only one called before the outage.
	admitted, stranger string
}

func admitCaller(t *testing.T, w *web) kubeletAPI {
	t.Helper()
	const role = "system:kubelet-api-admin"
	k := kubeletAPI{web: w, admitted: w.cluster.Token(t, "agent-"+w.name, role), stranger: w.cluster.Token(t, "stranger-"+w.name, role)}
	rig.Eventually(t, patience, "kubelet admits a caller", k.listsPod)
	return k
}

func (k kubeletAPI) listsPod(ctx context.Context) error {
	pods, err := k.web.node.KubeletGet(ctx, "/pods", k.admitted)
	return expectWithin(pods, k.web.name, err)
}

func (k kubeletAPI) answersOffline(t *testing.T) {
	t.Helper()
	rig.Must(t, k.listsPod(t.Context()))
	_, err := k.web.node.KubeletGet(t.Context(), "/pods", k.stranger)
	if refusal, ok := errors.AsType[*rig.StatusError](err); !ok || refusal.Code != http.StatusUnauthorized {
		t.Fatalf("offline, kubelet must give 401 to a caller it never saw, but the result was: %v", err)
	}
}
