package check

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
)

// Leases is the part of lease.Keeper that a check reads.
type Leases interface {
	Explain(key types.NamespacedName, identity string) (declared bool, obstacle string)
}

// checkRenewal returns the zero failure for a renewal that would be answered offline.
func (r *run) checkRenewal(q startup.Request) failure {
	const turnOff = "turn its leader election off, if it is the only replica"
	key := types.NamespacedName{Namespace: q.Query.Namespace, Name: q.Query.Name}
	declared, obstacle := r.Leases.Explain(key, q.Identity)
	message := fmt.Sprintf("renews a Lease (%s), which fails offline, so it would lose its leadership and may exit", q)
	switch {
	case q.Verb != request.Update:
		return failure{Lease, message, "have it renew with an update, which is all that a local Lease takes; or " + turnOff}
	case !r.Cache.Policy().Stores(q.Query.Resource.String()):
		return failure{Lease, message,
			fmt.Sprintf("take %s out of neverStore, and set --local-leases=%s", q.Query.Resource, key)}
	case !declared:
		return failure{Lease, message,
			fmt.Sprintf("if every candidate for it runs on this node, set --local-leases=%s; or %s", key, turnOff)}
	case obstacle != "":
		return failure{Lease,
			fmt.Sprintf("renews the Lease %s, which is declared local but would fail offline, since %s", key, obstacle),
			"let it lead while online, and make sure that no candidate runs on another node"}
	}
	return failure{}
}

// createsLocalLease recognizes the create with which a program's first start made a Lease that is now local. The next
// start finds that Lease. A create's name is not recorded, so this goes by the client's renewals in the same namespace.
func (r *run) createsLocalLease(q startup.Request, requests []startup.Request) bool {
	return q.Verb == request.Create && q.Query.Resource.IsLeases() &&
		slices.ContainsFunc(requests, func(other startup.Request) bool {
			return other.Effect == startup.Renewal && other.Query.Namespace == q.Query.Namespace &&
				r.checkRenewal(other) == failure{}
		})
}
