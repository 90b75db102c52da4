package lease

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Status describes the declared Leases that local clients have used. It returns nil if none is declared.
func (k *Keeper) Status() *status.LocalLeases {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.declared == nil {
		return nil
	}
	s := &status.LocalLeases{}
	for key, e := range k.entries {
		l := status.Lease{Name: key.String()}
		switch {
		case !k.declared.match(key):
			continue
		case !e.eligible:
			l.State, l.Reason = status.LeaseIneligible, e.whyNot
			s.Ineligible++
		case e.local == nil:
			l.State, l.Holder = status.LeaseEligible, e.current().holder()
			s.Eligible++
		default:
			l.State, l.Holder = status.LeaseLocal, e.current().holder()
			s.Local++
		}
		s.Leases = append(s.Leases, l)
	}
	slices.SortFunc(s.Leases, func(a, b status.Lease) int { return cmp.Compare(a.Name, b.Name) })
	return s
}

// Explain reports whether a Lease is declared local. If so, it also says why the identity could not update it in an
// outage that began now, or returns "" if it could.
func (k *Keeper) Explain(key types.NamespacedName, identity string) (declared bool, obstacle string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch e := k.entries[key]; {
	case !k.declared.match(key):
		return false, ""
	case e == nil:
		return true, notRenewedHere
	case !e.eligible:
		return true, e.whyNot
	case !e.mayWrite(identity):
		return true, errNotAllowed.Error()
	}
	return true, ""
}
