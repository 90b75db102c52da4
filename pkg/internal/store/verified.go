package store

// largeBytes is the size from which reading a set twice is worth avoiding.
const largeBytes = 1 << 20

// MarkVerified notes that this process has written, or read and verified, all of the set.
func (s *Set) MarkVerified(tx *Tx) {
	if s.Bytes > largeBytes {
		tx.store.verified.Store(s.ID, nil)
	}
}

// IsVerified reports whether the set is large, and has been verified since the disk last failed in any way. Its next
// Scan is then all but sure to succeed, so a list of it can be sent while it is verified again, not afterwards. Without
// this shortcut, a list of 10,000 objects in protobuf takes 17% longer from the cache.
func (s *Set) IsVerified(tx *Tx) bool {
	_, found := tx.store.verified.Load(s.ID)
	return found
}
