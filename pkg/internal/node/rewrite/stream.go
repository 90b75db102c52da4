package rewrite

import (
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Stream rewrites one watch, and keeps its client up to date as the rules' edits change.
type Stream struct {
	*Lens
	encoding  wire.Encoding
	bookmarks bool
	// position is the newest true version that the client has been sent.
	position wire.RV
	// ordered is set once position is a version that the client can resume from.
	ordered bool
	// listing is set until a streamed list's closing bookmark.
	listing bool
	// sent holds the version last sent of each object that has ever been rewritten.
	sent map[string]wire.RV
}

// Stream starts on a watch whose initial events, if it has any, are still to come.
func (l *Lens) Stream(options request.Options, encoding wire.Encoding) *Stream {
	s := &Stream{Lens: l, encoding: encoding, bookmarks: options.Bookmarks, listing: options.WatchList, sent: map[string]wire.RV{}}
	if !options.WantsInitialEvents() {
		s.position, s.ordered = options.RV, options.RV != 0
	}
	return s
}

// Reached notes that the client has been sent everything up to rv by other means.
func (s *Stream) Reached(rv wire.RV) {
	s.position, s.ordered, s.listing = max(s.position, rv), true, false
}

// Event returns what to send in place of one of upstream's frames.
func (s *Stream) Event(frame []byte, event wire.Event) []byte {
	if event.Object.Type != s.objectType() {
		return frame
	}
	meta, err := event.Object.Item.Meta()
	if err != nil {
		return frame
	}
	s.position = max(s.position, meta.RV)
	switch event.Type {
	case wire.Bookmark:
		if !s.listing || event.EndsInitialEvents() {
			s.Reached(meta.RV)
		}
		return frame
	case wire.Deleted:
		delete(s.sent, meta.Key())
		return frame
	case wire.Added, wire.Modified, wire.Error:
	}
	shown, differs := s.Show(event.Object.Item)
	s.note(meta, shown, differs)
	if !differs {
		return frame
	}
	event.Object.Item = shown
	return s.appendBookmark(event.Append(nil))
}

// note reports whether the client may hold something else than shown.
func (s *Stream) note(meta wire.Meta, shown wire.Item, differs bool) bool {
	if !differs && !s.ledger.has(s.query.Resource, meta) {
		return false
	}
	version, _ := shown.Meta()
	previous := s.sent[meta.Key()]
	s.sent[meta.Key()] = version.RV
	return previous != version.RV
}

// appendBookmark undoes a rewritten version's effect on where the client would resume.
func (s *Stream) appendBookmark(out []byte) []byte {
	if !s.bookmarks || !s.ordered {
		return out
	}
	return render.Bookmark(s.objectType(), s.encoding, s.position, false).Append(out)
}

// Listing reports whether corrections must wait for the end of the initial events.
func (s *Stream) Listing() bool { return s.listing }

// MayDiffer reports whether it is worth looking for corrections.
func (s *Stream) MayDiffer() bool {
	return s.Active() || slices.ContainsFunc(s.rules, s.ledger.concerns)
}

// Corrections takes upstream's objects as of the stream's position or later,
// and returns the events that bring the client in line with how they are shown now.
func (s *Stream) Corrections(scan func(visit func(wire.Item) error) error) ([]byte, error) {
	var out []byte
	err := scan(func(item wire.Item) error {
		meta, err := item.Meta()
		if err != nil || meta.RV > s.position {
			// The watch itself will bring the newer ones.
			return err
		}
		shown, differs := s.Show(item)
		if !s.note(meta, shown, differs) {
			return nil
		}
		object := wire.Object{Type: s.objectType(), Item: shown}
		if object.Item, err = render.Convert(object, s.encoding); err == nil {
			out = wire.Event{Type: wire.Modified, Object: object}.Append(out)
		}
		return err
	})
	if err != nil || out == nil {
		return nil, err
	}
	return s.appendBookmark(out), nil
}
