package replay

import "encoding/json"

// Writes keeps what upstream last made of each caller's writes. It holds none of their contents.
type Writes struct{ *boundedStore[WriteInfo] }

// WriteInfo is what is known of one kind of write to one object.
type WriteInfo struct {
	// Allowed is false if upstream's last answer was a 403.
	Allowed bool `json:"allowed,omitempty"`
	// Applied is a hash of the last server-side apply that upstream took.
	Applied string `json:"applied,omitempty"`
	// Unconfirmed is set for a write that the link took, and never answered.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
}

// Record replaces what is known. It writes nothing if that is the same, as it is for most writes.
func (w Writes) Record(owner Owner, key RequestKey, info WriteInfo) {
	if last, ok := w.Last(owner.Identity, key); !ok || last != info {
		body, _ := json.Marshal(info) // It is plain data.
		w.put(rowKey(owner.Identity, key), entry[WriteInfo]{Owner: owner, Info: info}, body)
	}
}

// Last returns what was recorded.
func (w Writes) Last(id string, key RequestKey) (WriteInfo, bool) {
	e, ok := w.entry(rowKey(id, key))
	return e.Info, ok
}

// Remove forgets one write.
func (w Writes) Remove(id string, key RequestKey) { w.remove(rowKey(id, key)) }

// RemoveUnconfirmed forgets every write that was never answered.
func (w Writes) RemoveUnconfirmed() {
	w.forget(func(e entry[WriteInfo]) bool { return e.Info.Unconfirmed })
}
