package cache

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// snapshot is what upstream held for a query at RV.
type snapshot struct {
	RV wire.RV `json:"rv,omitempty"`
	// Since is the oldest version at which the items are known to have been the same.
	Since wire.RV   `json:"since,omitempty"`
	Items store.Set `json:"items"`
	// Encoding is the one that the view's clients last used.
	Encoding  wire.Encoding   `json:"encoding"`
	Columns   json.RawMessage `json:"columns,omitempty"`
	Confirmed time.Time       `json:"confirmed"`
	// Approximate marks an absence learned from a 404, which has no version:
	// it held at some version no older than RV.
	Approximate bool `json:"approximate,omitempty"`
	// Superseded marks a snapshot from before an etcd restore. Its versions no
	// longer compare with upstream's.
	Superseded bool `json:"superseded,omitempty"`
}

// use is what is known of a view apart from its contents.
type use struct {
	UserAgent      string `json:"product"`
	IsNodeIdentity bool   `json:"essential,omitempty"`
	// Listed tells a client that lists or watches one name from one that gets it.
	Listed bool `json:"listed,omitempty"`
	// Denied is why the query must not be answered offline.
	Denied   string     `json:"withheld,omitempty"`
	LastUsed onlineTime `json:"lastUsed"`
}

type header struct {
	Key      Key       `json:"key"`
	Use      use       `json:"use"`
	Snapshot *snapshot `json:"snapshot,omitempty"`
}

const headers store.Rows[header] = "views"

// view is a catalog entry. The record of a single object is a view of its one
// name, so it stands beside the lists and never changes them.
type view struct {
	key Key
	// row is the key of its header, and read what that last decoded to.
	row  string
	read store.Memo[header]

	// Guarded by Cache.mu:
	use    use
	stored *snapshot
	// epoch moves on when the contents are discarded, which voids work in flight.
	epoch   int
	watches []*Watch
	// stale is set while the view is known to lack something, up to version wanted.
	stale  bool
	wanted wire.RV
	// doubted is set while it may be wrong in ways that no events would mend.
	doubted bool
	// oversize stops refills of a view that does not fit its share.
	oversize bool
	restore  *restoreMark

	// Used only by the store's writer:
	draft    *draft
	held     []event
	revision int
}

// draft is a view's state inside the open transaction.
type draft struct {
	epoch    int
	snapshot *snapshot
}

// rowKey hashes a key, because selectors can be longer than bbolt allows.
func rowKey[T any](key T) string {
	text, _ := json.Marshal(key) // Keys hold only strings.
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:18])
}

// current returns the snapshot as the open transaction has it, or nil.
func (c *Cache) current(v *view) *snapshot {
	c.mu.Lock()
	defer c.mu.Unlock()
	return v.current()
}

func (v *view) current() *snapshot {
	if v.draft != nil && v.draft.epoch == v.epoch {
		return v.draft.snapshot
	}
	return v.stored
}

// edit returns the draft to change. It is written and published with the transaction.
func (c *Cache) edit(tx *store.Tx, v *view) (*draft, error) {
	c.mu.Lock()
	previous, fresh := v.draft, &draft{epoch: v.epoch}
	if v.stored != nil {
		copied := *v.stored
		fresh.snapshot = &copied
	}
	c.mu.Unlock()
	switch {
	case previous == nil:
		tx.BeforeCommit(func() error { return c.writeHeader(tx, v) })
		tx.Finally(func(committed bool) { c.closeDraft(v, committed) })
	case previous.epoch == fresh.epoch:
		return previous, nil
	case previous.snapshot != nil:
		if err := previous.snapshot.Items.Drop(tx); err != nil {
			return nil, err
		}
	}
	v.draft = fresh
	return fresh, nil
}

func (c *Cache) writeHeader(tx *store.Tx, v *view) error {
	c.mu.Lock()
	h, listed := header{v.key, v.use, v.current()}, c.views[v.key]
	c.mu.Unlock()
	switch listed {
	case v:
		return headers.Put(tx, v.row, h)
	case nil:
		return headers.Delete(tx, v.row)
	}
	// The row now belongs to a newer view of the same key.
	return nil
}

func (c *Cache) closeDraft(v *view, committed bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := v.draft
	v.draft = nil
	if committed && d.epoch == v.epoch && c.views[v.key] == v {
		c.publish(v, d.snapshot)
		if d.snapshot != nil {
			c.collector.filled(v.key)
		}
	} else if committed && d.snapshot != nil {
		// The view was emptied while this was being written, so nothing owns its set.
		c.dropSet(d.snapshot.Items)
	}
}

func (c *Cache) publish(v *view, s *snapshot) {
	c.usage.add(v, 0, s.bytes()-v.stored.bytes())
	v.stored = s
	if c.nearlyFull(v) {
		c.onFull()
	}
}

func (s *snapshot) bytes() int64 {
	if s == nil {
		return 0
	}
	return s.Items.Bytes
}

// saveUse has the view's header written again. The caller holds the lock.
func (c *Cache) saveUse(v *view, urgent bool) {
	name := "use/"
	if urgent {
		name = "urgent-use/"
	}
	c.store.Keep(name+v.row, func(tx *store.Tx) error {
		c.mu.Lock()
		latest := c.views[v.key]
		c.mu.Unlock()
		if urgent {
			tx.Urgent()
		}
		if latest == nil {
			latest = v
		}
		_, err := c.edit(tx, latest)
		return err
	})
}

// empty takes a view's contents out of service at once, and off the disk when it can.
func (c *Cache) empty(v *view) {
	if v.stored != nil {
		c.dropSet(v.stored.Items)
	}
	v.epoch++
	c.publish(v, nil)
	c.saveUse(v, true)
}

// discard removes a view. One that is being watched stays in the catalog, empty.
func (c *Cache) discard(v *view) {
	c.empty(v)
	if len(v.watches) == 0 {
		c.remove(v)
	} else {
		c.markStale(v, 0)
	}
}

func (c *Cache) dropSet(set store.Set) {
	if set.ID == "" {
		return
	}
	c.store.Keep("drop/"+set.ID, func(tx *store.Tx) error {
		tx.Urgent()
		return (&store.Set{ID: set.ID}).Drop(tx)
	})
}

func (c *Cache) damaged(v *view) {
	c.store.ReportDamage(v.key.Query.Resource.String())
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.views[v.key] == v {
		c.empty(v)
		c.markStale(v, 0)
	}
}

// markStale asks for a new snapshot at least as new as rv. The caller holds the lock.
func (c *Cache) markStale(v *view, rv wire.RV) {
	v.wanted, v.doubted = max(v.wanted, rv), v.doubted || rv == 0
	if !v.stale && !v.oversize && c.views[v.key] == v {
		v.stale = true
		c.onStale(v.key)
	}
}

func (c *Cache) lack(v *view, rv wire.RV) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.markStale(v, rv)
}

// reached ends the wait for a snapshot, if rv is new enough. Only the writer calls it.
func (c *Cache) reached(v *view, rv wire.RV) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if rv >= v.wanted {
		v.stale, v.doubted, v.wanted = false, false, 0
		c.takeHeld(v)
	}
}

func (c *Cache) isDoubted(v *view) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return v.doubted
}

// live reports whether work that began in the given epoch still counts.
func (c *Cache) live(v *view, epoch int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return v.epoch == epoch && c.views[v.key] == v
}

// markUrgent has a change committed at once, unless it only renews a Lease.
func markUrgent(tx *store.Tx, v *view) {
	if !v.key.Query.Resource.IsLeases() {
		tx.Urgent()
	}
}
