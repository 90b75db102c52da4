package cache

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// header is a view's row on disk. The items are in a set of their own.
type header struct {
	Key      Key       `json:"key"`
	Use      use       `json:"use"`
	Snapshot *snapshot `json:"snapshot,omitempty"`
	// Oversize means that the snapshot is out of date, because a newer one did not fit.
	Oversize bool `json:"oversize,omitempty"`
	// Positions are where its clients' latest lists and watches have left them.
	Positions []keptPosition `json:"positions,omitempty"`
}

const headers store.Rows[header] = "views"

// rowKey hashes a key, because selectors can be longer than bbolt allows.
func rowKey[T Key | claimOwner | request.Resource](key T) string {
	text, _ := json.Marshal(key) // Keys hold only strings.
	sum := sha256.Sum256(text)
	return base64.RawURLEncoding.EncodeToString(sum[:18])
}

// readSnapshot returns the snapshot that the transaction sees, which is nil if the view has just been emptied.
func (v *view) readSnapshot(tx *store.Tx) (*snapshot, error) {
	h, found, err := headers.GetMemoized(tx, v.row, &v.memo)
	if err != nil || found {
		return h.Snapshot, err
	}
	defer v.lock().unlock()
	if v.removed {
		return nil, nil
	}
	return nil, store.ErrDamaged
}

// writeHeader brings the view's row up to date when the transaction commits.
func writeHeader(tx *store.Tx, v *view) {
	var h *header
	describe := func(f *family, v *view) {
		h = &header{v.key, v.use, v.current(), v.state.oversize, f.storedPositions(v)}
	}
	v.update(func(f *family) { describe(f, v) })
	if h == nil {
		// The view has been removed. Its row goes too, unless it now belongs to a newer view with the same key.
		v.family.catalog.update(v.key, describe)
	}
	headers.SetAtCommit(tx, v.row, h)
}

// saveHeader stores a change that was made to a view in memory.
type saveHeader struct {
	store.IgnoreOutcome
	view   *view
	urgent bool
}

func (op saveHeader) Apply(tx *store.Tx) error {
	if op.urgent {
		tx.Urgent()
	}
	writeHeader(tx, op.view)
	return nil
}

// dropSet removes a set that no header refers to any longer.
type dropSet struct {
	store.IgnoreOutcome
	id string
}

func (op dropSet) Apply(tx *store.Tx) error {
	tx.Urgent()
	tx.DropSet(op.id)
	return nil
}

// dropOrphanSets removes the sets that a crash left behind with no header.
type dropOrphanSets struct {
	store.IgnoreOutcome
	owned map[string]bool
}

func (op dropOrphanSets) Apply(tx *store.Tx) error {
	for _, id := range tx.SetIDs() {
		if !op.owned[id] {
			tx.DropSet(id)
		}
	}
	return nil
}
