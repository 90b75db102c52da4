package lease

import (
	"context"
	"errors"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// syncWithin bounds the wait for the disk, well below the 5 s after which client-go's elector gives a request up.
const syncWithin = 2 * time.Second

var errNotStored = errors.New("the Lease's new holder cannot be stored, so a restart may undo the change")

// row is an eligible Lease on disk. A Lease that is not eligible has none.
type row struct {
	summary
	Upstream wire.Item         `json:"upstream"`
	Local    *wire.Item        `json:"local,omitempty"`
	Forked   metav1.ObjectMeta `json:"forked,omitzero"`
}

// summary is the part of a row that must not lag. A row is written only when this changes, and so not for a renewal.
type summary struct {
	UID      types.UID     `json:"uid"`
	Holder   string        `json:"holder"`
	Duration time.Duration `json:"duration"`
	IsLocal  bool          `json:"isLocal,omitempty"`
	// UpstreamHolders are those whom a handover may replace.
	UpstreamHolders []string           `json:"upstreamHolders"`
	Verdicts        map[string]verdict `json:"verdicts"`
}

func (e *entry) summarize() summary {
	if !e.eligible {
		return summary{}
	}
	current := e.current()
	s := summary{
		UID: current.UID, Holder: current.holder(), Duration: current.duration(), IsLocal: e.local != nil,
		UpstreamHolders: e.upstreamHolders(), Verdicts: map[string]verdict{},
	}
	for identity, r := range e.rights {
		s.Verdicts[identity] = r.verdict
	}
	return s
}

// save queues the row if it has changed. The commit also takes along the cache's records of the Lease, which could
// otherwise lag, and by which callers may read it.
func (e *entry) save() {
	s := e.summarize()
	if reflect.DeepEqual(s, e.saved) {
		return
	}
	e.saved = s
	if !e.eligible {
		e.keeper.table.Delete(e.key.String())
		return
	}
	r := row{summary: s, Upstream: e.upstream.item}
	if e.local != nil {
		r.Local, r.Forked = &e.local.item, e.forked
	}
	e.keeper.table.Put(e.key.String(), r)
}

// restore counts the start of the process as a renewal, since it cannot know how long ago the last one was.
func (k *Keeper) restore(key string, r row) {
	stored, err := decode(r.Upstream)
	var local *object
	if err == nil && r.Local != nil {
		local, err = decode(*r.Local)
	}
	if err != nil {
		k.table.Delete(key)
		return
	}
	e := k.newEntry(stored.key())
	e.eligible, e.lagging, e.renewed, e.saved = true, true, time.Now(), r.summary
	e.upstream, e.local, e.forked = stored, local, r.Forked
	for _, holder := range r.UpstreamHolders {
		e.unconfirmed = append(e.unconfirmed, renewal{holder: holder})
	}
	for identity, v := range r.Verdicts {
		e.rights[identity] = right{verdict: v}
	}
	k.entries[e.key] = e
	if local != nil {
		e.reissue()
	}
}

// sync waits for the disk if a version or a holder depends on it. It fails only for a holder, so that the leader
// outlasts a broken disk. It must be called without the Keeper's lock, and e may be nil.
func (k *Keeper) sync(ctx context.Context, e *entry) error {
	k.mu.Lock()
	holder, version := e != nil && e.unsynced, k.versions.unsynced
	k.mu.Unlock()
	if !holder && !version {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, syncWithin)
	defer cancel()
	k.Store.Sync(ctx)
	failed := ctx.Err() != nil || k.Store.Stats().Problem != nil
	k.mu.Lock()
	defer k.mu.Unlock()
	k.versions.unsynced = k.versions.unsynced && !version
	if !holder {
		return nil
	}
	if e.unsynced = failed; failed {
		return errNotStored
	}
	return nil
}
