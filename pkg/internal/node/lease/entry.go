package lease

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// maxUnconfirmed bounds the writes of unknown outcome that are remembered for one Lease.
	maxUnconfirmed = 16
	// lateAnswerWithin is how long an answer that upstream gave before a handover may still be on its way.
	lateAnswerWithin = time.Minute

	notRenewedHere = "its last renewal did not come through this Holdfast"
)

// entry is all that is known of one declared Lease. The Keeper's lock guards it.
type entry struct {
	keeper *Keeper
	key    types.NamespacedName
	// writing has one token, held by the write in progress, so that upstream and Holdfast never both take a write that
	// quotes the same version.
	writing chan struct{}

	// eligible is set while the Lease may be written offline, and whyNot is the reason while it may not.
	eligible bool
	whyNot   string
	// upstream is the newest version that upstream is known to have. It is never nil while the Lease is eligible.
	upstream *object
	// lagging is set after a restart, since upstream's renewals are not written to the disk.
	lagging bool
	// unconfirmed has the writes that were sent upstream and not answered. Any of them may have been applied.
	unconfirmed []renewal

	// local is the newest local version, or nil if upstream's is current. forked is upstream's metadata as it was when
	// the first local version was made.
	local  *object
	forked metav1.ObjectMeta
	// superseded is upstream's version that the local ones last stood in for, and supersededAt when they ceased to.
	superseded   wire.RV
	supersededAt time.Time

	// renewed is when the Lease was last written through Holdfast, and renewedOnline is that time on the onlineClock.
	renewed       time.Time
	renewedOnline time.Duration
	fence         fence

	rights map[string]right
	// saved is what the stored row stands for. unsynced is set from a local change of holder until that is on disk.
	saved    summary
	unsynced bool
}

// fence keeps other local candidates out while a holder may believe that it leads, and what they can read would not
// tell them so: the local version is gone, or has lost its last renewals in a crash.
type fence struct {
	holder string
	until  time.Time
}

func (f fence) isUp() bool { return f.holder != "" && time.Now().Before(f.until) }

func (f fence) keepsOut(sent *object) bool {
	return f.isUp() && sent != nil && sent.holder() != "" && sent.holder() != f.holder
}

func (k *Keeper) newEntry(key types.NamespacedName) *entry {
	return &entry{
		keeper: k, key: key, writing: make(chan struct{}, 1), whyNot: notRenewedHere, rights: map[string]right{},
	}
}

// beginWrite waits for the write in progress. It must be called without the Keeper's lock.
func (e *entry) beginWrite(ctx context.Context) (end func(), err error) {
	select {
	case e.writing <- struct{}{}:
		return func() { <-e.writing }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (e *entry) current() *object {
	if e.local != nil {
		return e.local
	}
	return e.upstream
}

// holderFence returns a fence for the rest of the current holder's term.
func (e *entry) holderFence() fence {
	return fence{e.current().holder(), e.renewed.Add(e.current().duration())}
}

// upstreamHolders returns the holders that upstream may have as the result of a write through this Holdfast.
func (e *entry) upstreamHolders() []string {
	holders := []string{e.upstream.holder()}
	for _, write := range e.unconfirmed {
		holders = append(holders, write.holder)
	}
	slices.Sort(holders)
	return slices.Compact(holders)
}

// isOurs reports whether a version from upstream shows no claim but those made through this Holdfast.
func (e *entry) isOurs(seen *object) bool {
	switch {
	case seen.UID != e.upstream.UID || !seen.canBeLocal():
		return false
	case e.local != nil || e.lagging:
		return slices.Contains(e.upstreamHolders(), seen.holder())
	}
	// The same holder name may have moved to another machine, as that of a StatefulSet's pod does.
	isKnown := seen.renewal() == e.upstream.renewal() || slices.Contains(e.unconfirmed, seen.renewal())
	return isKnown && seen.holder() != ""
}

// observe takes note of a version that upstream has or had.
func (e *entry) observe(seen *object) {
	if !e.eligible || seen.rv > e.upstream.rv {
		e.setUpstream(seen)
	}
}

// setUpstream takes note of upstream's present version, which may be the lower one after a restore of etcd.
func (e *entry) setUpstream(seen *object) {
	if e.eligible && !e.isOurs(seen) {
		e.lose(notRenewedHere)
	}
	e.upstream = seen
	if !seen.canBeLocal() {
		e.upstream = nil
	}
	e.save()
}

func (e *entry) observeAbsence() {
	e.lose("it has been deleted")
	e.upstream = nil
}

// wroteUpstream takes note of a create or an update that upstream has accepted. It was sent at the given times.
func (e *entry) wroteUpstream(written *object, renews bool, sent time.Time, sentOnline time.Duration) {
	if !renews {
		e.setUpstream(written)
		return
	}
	e.endLocal()
	e.upstream, e.lagging, e.unconfirmed, e.fence = written, false, nil, fence{}
	e.renewed, e.renewedOnline = sent, sentOnline
	switch {
	case written.holder() == "":
		e.lose("it was released, so that any machine may have taken it")
	case !written.canBeLocal():
		e.lose("it is being deleted, or is larger than 64 KiB")
		e.upstream = nil
	default:
		e.eligible = true
		e.save()
		e.keeper.changed.Send()
	}
}

// setLocal makes a local version the current one.
func (e *entry) setLocal(next *object) {
	if e.local == nil {
		e.forked = e.upstream.ObjectMeta
		e.keeper.Log.Debug("a Lease is now kept locally", "lease", e.key)
	}
	e.local = next
	e.save()
	e.keeper.publish(next)
}

// reissue gives what was read from the disk a new version. Its old one may have been followed by others, which the
// restart has lost, so an update that quotes it must fail.
func (e *entry) reissue() {
	current := e.current()
	e.fence = e.holderFence()
	e.setLocal(current.with(current.ObjectMeta, e.keeper.versions.next()))
}

// endLocal makes upstream's version the current one again.
func (e *entry) endLocal() {
	if e.local != nil {
		e.local, e.superseded, e.supersededAt = nil, e.upstream.rv, time.Now()
		e.keeper.expireWatches(e.key)
	}
}

// lose ends the Lease's eligibility, and with it any local version.
func (e *entry) lose(why string) {
	if !e.eligible {
		return
	}
	if e.local != nil {
		e.fence = e.holderFence()
		e.keeper.Log.Info("a local Lease has given way to upstream's", "reason", why)
	}
	e.endLocal()
	e.eligible, e.whyNot, e.lagging, e.unconfirmed = false, why, false, nil
	e.save()
}
