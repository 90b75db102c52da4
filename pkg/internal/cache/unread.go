package cache

import (
	"cmp"
	"slices"
)

// maxUnread is how many objects of one resource are kept that one identity has written and not asked about. Most never
// will be: Events, certificate requests, jobs. The latest are kept because some are, as when an Event is repeated.
const maxUnread = 128

// limitUnread makes room for one more unread record.
func (f *family) limitUnread() {
	for len(f.unread) >= maxUnread {
		oldest := slices.MinFunc(f.unread, func(a, b *view) int { return cmp.Compare(a.use.LastUsed, b.use.LastUsed) })
		f.markRead(oldest)
		if oldest.use.Denied == "" {
			f.discard(oldest)
		}
	}
}

func (f *family) markRead(v *view) {
	if v.use.Unread {
		v.use.Unread = false
		f.unread = slices.DeleteFunc(f.unread, func(other *view) bool { return other == v })
	}
}

// hasUnwatchedList reports whether a list could answer with an older state of an object, were its record dropped.
func (f *family) hasUnwatchedList() bool {
	return slices.ContainsFunc(f.lists, func(v *view) bool { return v.stored != nil && len(v.watches) == 0 })
}
