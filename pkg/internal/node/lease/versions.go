package lease

import (
	"math/rand/v2"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	// firstLocalVersion is far above any revision of etcd, so upstream refuses an update that quotes a local version.
	firstLocalVersion wire.RV = 5e18
	// versionBlock is how many versions one write to the disk reserves.
	versionBlock wire.RV = 1 << 33
	reservedKey          = "reserved"
)

func isLocal(rv wire.RV) bool { return rv >= firstLocalVersion }

// versions gives out local resourceVersions. They rise, and a restart goes on above all that the last run reserved.
type versions struct {
	table          *store.Table[wire.RV]
	last, reserved wire.RV
	// unsynced is set until a request has waited for the reservation to reach the disk.
	unsynced bool
}

func loadVersions(s *store.Store) *versions {
	v := &versions{table: store.NewTable[wire.RV](s, "lease-versions")}
	stored, _ := v.table.Get(reservedKey)
	v.reserved = max(stored, firstLocalVersion)
	v.last = v.reserved
	return v
}

func (v *versions) next() wire.RV {
	if v.last == v.reserved {
		// The random start keeps two runs apart even if a broken disk has lost the reservation.
		v.last += rand.N(versionBlock / 2)
		v.reserved += versionBlock
		v.table.Put(reservedKey, v.reserved)
		v.unsynced = true
	}
	v.last++
	return v.last
}
