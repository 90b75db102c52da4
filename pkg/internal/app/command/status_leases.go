package command

import (
	"fmt"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func printLeases(t table, leases status.LocalLeases) {
	if len(leases.Leases) == 0 {
		t.row("Local Leases", "declared, but no client of this node has used one")
	}
	for _, lease := range leases.Leases {
		detail := fmt.Sprintf("held by %q", lease.Holder)
		switch {
		case lease.State == status.LeaseIneligible:
			detail = lease.Reason
		case lease.Holder == "":
			detail = "released"
		}
		t.row("Local Lease", fmt.Sprintf("%s %s: %s", lease.Name, lease.State, detail))
	}
}
