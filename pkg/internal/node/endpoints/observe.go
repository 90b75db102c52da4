package endpoints

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Observe implements proxy.Observer. It learns the state of a local pod from each status that kubelet sends for it.
func (o *Overlay) Observe(outcome request.Outcome) {
	if !outcome.IsThisNode || outcome.DryRun || !outcome.IsPodStatusPatch() {
		return
	}
	switch {
	case outcome.Written.Type.Kind == "Pod":
		o.Accepted(outcome.Written.Item)
	case outcome.Offline && outcome.ContentType() == string(types.StrategicMergePatchType):
		o.options.Cache.FlushFor(&outcome.Call)
		o.Refused(cache.ClientOf(&outcome.Call), outcome.Query, outcome.Body)
	}
}
