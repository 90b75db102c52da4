package repair

import (
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Observe implements proxy.Observer. It has discovery fetched for the callers who may run kubectl during an outage,
// since kubectl cannot name a resource without it.
func (c *Controller) Observe(o request.Outcome) {
	answered := o.Succeeded() || o.Code == http.StatusForbidden || o.Code == http.StatusNotFound
	if !o.Offline && answered && o.Verb.IsRead() && (o.HasCertificate || o.IsThisNode || o.UserAgent == "kubectl") {
		c.WantDiscovery(cache.ClientOf(&o.Call))
	}
}
