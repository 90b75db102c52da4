package cache

import (
	"math"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// phase is how far a view's snapshot can be trusted to follow upstream. Reads are answered from it in every phase.
//
//	From          On                                                   To
//	synced        missed: a gap in a watch, or a dropped write         behind
//	any           relistRequired: drift, damage, a restore of etcd     needsRelist
//	needsRelist   relisted: a complete list is stored                  behind
//	any           reached: a list or record is as new as is wanted     synced
//	any           givenUp: upstream refuses the repair                 synced
type phase int

const (
	// synced means that the view is not known to lack anything.
	synced phase = iota
	// behind means that the snapshot is true at its version, but later events were missed. A list repairs it, and so
	// does a watch from that version.
	behind
	// needsRelist means that the snapshot may be wrong in a way that no event would correct. Only a list repairs it.
	needsRelist
)

// latestRV is a wanted version that no list satisfies until Checkpoint.Compare lowers it to upstream's current one.
const latestRV wire.RV = math.MaxUint64

// viewState's methods are its transitions. Apply them with family.setState.
type viewState struct {
	phase phase
	// wanted is the version that the view must reach to be synced.
	wanted wire.RV
	// oversize is set from when an answer does not fit the cache until the view is synced again.
	oversize bool
	// awaitedRoom is the least size at which the view would fit. Repair is suspended until it is zero again.
	awaitedRoom int64
}

// isStale reports whether the view should be repaired.
func (s viewState) isStale() bool { return s.phase != synced && s.awaitedRoom == 0 }

func (s viewState) missed(rv wire.RV) viewState {
	s.phase, s.wanted = max(s.phase, behind), max(s.wanted, rv)
	return s
}

func (s viewState) relistRequired() viewState {
	s.phase = needsRelist
	return s
}

func (s viewState) relisted() viewState {
	s.phase = min(s.phase, behind)
	return s
}

func (s viewState) reached(rv wire.RV) viewState {
	if rv < s.wanted {
		return s
	}
	return s.givenUp()
}

func (viewState) givenUp() viewState { return viewState{phase: synced} }

// wantingAtMost stops the view from waiting for a version that upstream does not have.
func (s viewState) wantingAtMost(rv wire.RV) viewState {
	s.wanted = min(s.wanted, rv)
	return s
}

// tooLarge suspends repair until there is room for that many bytes of items.
func (s viewState) tooLarge(bytes int64) viewState {
	s.oversize, s.awaitedRoom = true, max(1, bytes)
	return s
}

// shrunk lowers the room that is awaited, after upstream has deleted an object of that size.
func (s viewState) shrunk(bytes int64) viewState {
	if s.awaitedRoom == 0 {
		return s
	}
	return s.tooLarge(s.awaitedRoom - bytes)
}

func (s viewState) withRoom() viewState {
	s.awaitedRoom = 0
	return s
}
