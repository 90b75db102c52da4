package cache

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// view is one entry of the catalog. The record of a single object is a view of its one name, so it stands beside the
// lists and never changes them.
type view struct {
	family *family
	key    Key
	// row is the key of its header on disk, and memo what that header last decoded to.
	row  string
	memo store.Memo[header]

	// Guarded by the family's lock:
	use    use
	stored *snapshot
	state  viewState
	// epoch advances whenever the contents are discarded, which cancels the changes that are under way.
	epoch   int
	removed bool
	watches []*Watch
	restore *restoreMark
	// positions has the oldest first.
	positions []*keptPosition
	// charged is what the quota counts for it. That follows from itemBytes, which is the size of its latest snapshot
	// whether committed or not, and from the size of each list that is being staged for it.
	charged   amount
	itemBytes int64
	staged    map[*listMerge]int64
	// deletedBytes adds up the objects whose deletion it has heard of while it could not apply events.
	deletedBytes int64

	// Used only by the store's writer:
	draft *draft
	// revision counts changes to the items. It orders them where resourceVersions cannot.
	revision int
}

// draft is a view's snapshot in the open transaction. It is published when that commits.
type draft struct {
	epoch    int
	snapshot *snapshot
}

// snapshot is what upstream held for a query at RV. Readers share it, so a change makes a copy.
type snapshot struct {
	RV wire.RV `json:"rv,omitempty"`
	// Since is the oldest version at which the items are known to have been the same.
	Since wire.RV `json:"since,omitempty"`
	// Earlier has older spans in which the items were also these. Lists found them unchanged, but an object may have
	// come and gone between two spans.
	Earlier []span  `json:"earlier,omitempty"`
	Items   itemSet `json:"items"`
	// Encoding is the one that the view's clients last used.
	Encoding  wire.Encoding   `json:"encoding"`
	Columns   json.RawMessage `json:"columns,omitempty"`
	Confirmed time.Time       `json:"confirmed"`
	// Approximate marks an absence learned from a 404, which has no version. It was true at RV or at some later one.
	Approximate bool `json:"approximate,omitempty"`
	// Superseded marks a snapshot from before an etcd restore. Its versions no longer compare with upstream's.
	Superseded bool `json:"superseded,omitempty"`
}

// span is the versions from Since to RV.
type span struct {
	Since wire.RV `json:"since"`
	RV    wire.RV `json:"rv"`
}

func (s span) has(rv wire.RV) bool { return s.Since <= rv && rv <= s.RV }

// maxSpans bounds a snapshot's Earlier.
const maxSpans = 4

// spans returns Earlier for a later snapshot of the same items. The first always stays, because a watch that has seen
// no event since is still there.
func (s *snapshot) spans() []span {
	spans := append(slices.Clone(s.Earlier), span{s.Since, s.RV})
	if len(spans) > maxSpans {
		return slices.Delete(spans, 1, 2)
	}
	return spans
}

// heldSameItemsAt reports whether the query is known to have given these very items at that version.
func (s *snapshot) heldSameItemsAt(rv wire.RV) bool {
	has := func(in span) bool { return in.has(rv) }
	return rv != 0 && (has(span{s.Since, s.RV}) || slices.ContainsFunc(s.Earlier, has))
}

// isOrdered reports whether there is a snapshot, with an exact version that compares with upstream's.
func (s *snapshot) isOrdered() bool { return s != nil && s.RV != 0 && !s.Superseded && !s.Approximate }

func (s *snapshot) bytes() int64 {
	if s == nil {
		return 0
	}
	return s.Items.Bytes + int64(len(s.Columns))
}

// areValidColumns reports whether a Table's column definitions can be part of a header, which is JSON.
func areValidColumns(columns []byte) bool { return len(columns) == 0 || json.Valid(columns) }

// use is what is known of a view apart from its contents.
type use struct {
	UserAgent      string            `json:"product"`
	Component      request.Component `json:"component,omitempty"`
	IsNodeIdentity bool              `json:"essential,omitempty"`
	// Listed tells a client that lists or watches one name from one that gets it.
	Listed bool `json:"listed,omitempty"`
	// Unread marks the record of an object that its client has created or deleted, and has not asked about since.
	Unread bool `json:"unread,omitempty"`
	// Denied is why the query must not be answered offline.
	Denied   string     `json:"withheld,omitempty"`
	LastUsed onlineTime `json:"lastUsed"`
	// Grant is set on a subscriber's view. Via is set on a shared one, to the identity that last watched for it.
	Grant *grant `json:"grant,omitempty"`
	Via   string `json:"via,omitempty"`
}

func (v *view) lock() *family {
	v.family.mu.Lock()
	return v.family
}

// update calls update with the family locked, unless the view has been removed.
func (v *view) update(update func(*family)) {
	f := v.lock()
	defer f.unlock()
	if !v.removed {
		update(f)
	}
}

// current returns the snapshot as the open transaction has it, or nil. Only the writer may call it, with the lock.
func (v *view) current() *snapshot {
	if v.draft != nil && v.draft.epoch == v.epoch {
		return v.draft.snapshot
	}
	return v.stored
}

func (v *view) account() account { return account{v.key.Identity, v.use.IsNodeIdentity} }

// markBehind notes that the view lacks events up to rv. It takes the lock.
func (v *view) markBehind(rv wire.RV) {
	v.update(func(f *family) { f.setState(v, v.state.missed(rv)) })
}

// markNeedsRelist notes that the view may be wrong. It takes the lock.
func (v *view) markNeedsRelist() {
	v.update(func(f *family) { f.setState(v, v.state.relistRequired()) })
}
