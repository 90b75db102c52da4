package cache

import (
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// record is news of one object.
type record struct {
	key     string
	item    wire.Item
	columns []byte
	absent  bool
	rv      wire.RV
	// approximate marks an absence that was true at rv or at some later version.
	approximate bool
	at          time.Time
}

func (r *record) apply(t *viewTx) error {
	// The store keeps the change until it commits, which may be minutes away.
	defer func() { *r = record{} }()
	return t.applyRecord(*r)
}

func (*record) dropped(v *view) { v.markNeedsRelist() }

// applyRecord lets the newest knowledge win.
func (t *viewTx) applyRecord(r record) error {
	if t.removed {
		return nil
	}
	if fits, err := t.makeRoom(int64(len(r.item.Raw)), viewState.relistRequired); !fits {
		return err
	}
	old := t.storedItem(r.key)
	base := t.snapshot
	same := base != nil && (sameItem(old, r.item) || r.absent && base.Items.Count == 0)
	if base != nil && !base.Superseded && !same && !r.isNewerThan(base, old, t.view.key.Query.Form) {
		if r.approximate || base.Approximate {
			// The 404 may be the newer of the two after all, and only upstream can say.
			t.view.markNeedsRelist()
		}
		return nil
	}
	next := snapshot{Encoding: wire.JSON}
	if base != nil {
		next = *base
	}
	next.Confirmed = r.at
	// A newer absence matters if a list may hold the object, since reads compare their versions.
	if base == nil || r.absent && (!same || r.rv > next.RV && t.hasLists()) {
		t.tx.Urgent()
	}
	if !same || next.Superseded || r.rv > next.RV || next.Approximate && !r.approximate && r.rv == next.RV {
		r.advance(&next)
	}
	if !same {
		if err := t.writeRecord(&next, r); err != nil {
			return err
		}
	}
	t.set(next)
	t.reached(next.RV)
	return nil
}

// storedItem returns the one item of a view of one name, if it has one. A damaged view is emptied.
func (t *viewTx) storedItem(key string) wire.Item {
	if t.snapshot == nil {
		return wire.Item{}
	}
	item, found, _ := t.snapshot.Items.Get(t.tx, key)
	if !found && t.snapshot.Items.Count > 0 {
		t.catalog.reportDamage(t.view)
		t.reload()
	}
	return item
}

func (t *viewTx) hasLists() bool {
	f := t.view.lock()
	defer f.unlock()
	return len(f.lists) > 0
}

// isNewerThan is for a record that differs from what is stored.
func (r *record) isNewerThan(base *snapshot, old wire.Item, form request.Form) bool {
	if base.Items.Count == 0 {
		return r.rv > base.RV || r.rv == 0
	}
	// The stored object was last changed at its own version, whatever the list's was. Anything else at that version
	// or later must come after it.
	meta, _ := metaOf(old, form)
	return r.rv >= meta.RV
}

// advance moves a snapshot's versions on to the record's.
func (r *record) advance(s *snapshot) {
	if s.Superseded {
		s.RV, s.Superseded = 0, false
	}
	s.RV = max(s.RV, r.rv)
	s.Since, s.Earlier, s.Approximate = s.RV, nil, r.approximate
}

func (t *viewTx) writeRecord(s *snapshot, r record) error {
	t.view.revision++
	t.commitSoon()
	if r.absent {
		return s.Items.delete(t.tx, r.key)
	}
	s.Encoding, s.Columns = r.item.Encoding, r.columns
	return s.Items.put(t.tx, r.key, r.item)
}

// discardOlderRecords is called when an object leaves a list at rv. It has changed or gone since any older record of it
// was made.
func (t *viewTx) discardOlderRecords(key string, rv wire.RV) {
	query := request.Query{Resource: t.view.key.Query.Resource, Name: key}
	if namespace, name, ok := strings.Cut(key, "/"); ok {
		query.Namespace, query.Name = namespace, name
	}
	f := t.view.lock()
	defer f.unlock()
	for _, form := range request.Forms {
		v := f.views[query.In(form)]
		if v == nil || v == t.view || len(v.watches) > 0 || v.use.Denied != "" {
			continue
		}
		if s := v.current(); s != nil && s.Items.Count > 0 && s.RV < rv {
			f.discard(v)
		}
	}
}
