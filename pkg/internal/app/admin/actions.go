package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
)

// The routes of the commands that act on the node. Each takes a POST with JSON, and refuses with a 422 and a line of
// text.
const (
	ReleasePath    = "/v1/release"
	ConsolePath    = "/v1/console"
	RestartPodPath = "/v1/restart"
	OverridePath   = "/v1/override"
)

// maxAction has room for a ConfigMap of 1 MiB, however it is escaped.
const maxAction = 8 << 20

// ObjectName names a pod or a ConfigMap.
type ObjectName struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

// Released is the answer to `holdfast release`. Its JSON keys are a released surface.
type Released struct {
	Updates []string `json:"updates"`
}

// ConsoleRequest asks for a console.
type ConsoleRequest struct {
	TTL time.Duration `json:"ttl"`
}

// Console is all that a kubeconfig for the console needs.
type Console struct {
	Node   string `json:"node"`
	Server string `json:"server"`
	CA     []byte `json:"ca"`
	Token  string `json:"token"`
}

// OverrideRequest sets keys of a ConfigMap or, with no Data, undoes that.
type OverrideRequest struct {
	ObjectName
	Data map[string]string `json:"data,omitempty"`
}

func action[In, Out any](act func(context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var in In
		var out Out
		err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxAction)).Decode(&in)
		if err == nil {
			out, err = act(r.Context(), in)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
			return
		}
		controller.JSONPage(func() Out { return out }).ServeHTTP(w, r)
	}
}

// Act has the Holdfast that runs on the state folder carry out a command.
func Act[Out, In any](ctx context.Context, stateDir, path string, in In) (out Out, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return roundTrip[Out](ctx, stateDir, http.MethodPost, path, bytes.NewReader(body))
}
