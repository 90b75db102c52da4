package rewrite

import (
	"cmp"
	"context"
	"crypto/sha256"
	"slices"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// stream rewrites one watch. When the rules' edits change it sends corrections: MODIFIED events for the objects that
// upstream has not changed, but that are now shown differently.
type stream struct {
	*Transformer
	source    wire.Stream
	send      func(wire.Frame) error
	bookmarks bool

	// mu orders the frames and the corrections. It guards the Transformer, and the fields below.
	mu sync.Mutex
	// failure is why nothing more can be sent, and ended is set once the response is no longer this watch's to write.
	failure     error
	ended       bool
	stopWaiting func() bool
	// position is the newest true version that the client has been sent.
	position wire.RV
	// ordered is set once position is a version that the client can resume from.
	ordered bool
	// listing is set until a WatchList's closing bookmark, which corrections must wait for.
	listing bool
	// sent holds the version last sent of each object that has ever been rewritten.
	sent map[string]sentVersion
	due  overdue
}

type sentVersion struct {
	rv wire.RV
	// content tells apart the rewritings of an object that keeps its true version. It is zero for any other.
	content [sha256.Size]byte
}

// Wrap returns the watch as the client is to see it.
func (t *Transformer) Wrap(source wire.Stream, options request.Options) wire.Stream {
	s := &stream{
		Transformer: t, source: source, bookmarks: options.Bookmarks, listing: options.WatchList,
		sent: map[string]sentVersion{},
	}
	// A client that resumes may have missed a change of the edits. One that starts afresh has not.
	if !options.WantsInitialEvents() {
		s.due.everything = true
		s.position, s.ordered = options.RV, options.RV != 0
	}
	if source.Reached != 0 {
		s.reached(source.Reached)
	}
	wrapped := source
	wrapped.Run = func(send func(wire.Frame) error) error {
		s.send = send
		return s.run()
	}
	return wrapped
}

// run forwards the source's frames. Corrections come at times when the source is quiet, so each has a goroutine of its
// own, and an idle watch needs none for them.
func (s *stream) run() (err error) {
	s.correct()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.ended, err = true, cmp.Or(s.failure, err)
		s.stopWaiting()
	}()
	return s.source.Run(func(frame wire.Frame) error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.failure == nil {
			s.failure = s.forward(frame)
		}
		s.sendDue()
		return s.failure
	})
}

// correct sends what is due, and has itself called again at the next change.
func (s *stream) correct() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.unseen = s.due.collect(s.unseen)
		s.sendDue()
		s.stopWaiting = context.AfterFunc(s.unseen.happened, s.correct)
	}
}

func (s *stream) sendDue() {
	if (s.due.everything || s.due.inputs != nil) && !s.listing && s.failure == nil {
		if s.failure = s.sendCorrections(); s.failure != nil {
			s.source.Stop(s.failure)
		}
	}
}

// reached notes that the client has been sent everything up to rv.
func (s *stream) reached(rv wire.RV) {
	s.position, s.ordered, s.listing = max(s.position, rv), true, false
}

// forward sends one of upstream's frames, or what takes its place. One that cannot be rewritten ends the watch.
func (s *stream) forward(frame wire.Frame) error {
	event := frame.Event
	if !frame.Unparsed && (event.Type == "" || event.Type == wire.Error) {
		return s.send(frame)
	}
	meta, err := event.Object.Item.Meta()
	if frame.Unparsed || err != nil || event.Object.Type != s.objectType() {
		return wire.ErrExpired
	}
	s.position = max(s.position, meta.RV)
	switch event.Type {
	case wire.Bookmark:
		if !s.listing || event.EndsInitialEvents() {
			s.reached(meta.RV)
		}
		return s.send(frame)
	case wire.Deleted:
		delete(s.sent, meta.Key())
		s.dependents.put(meta.Key(), wire.Item{}, nil)
		return s.send(frame)
	}
	s.Prepare()
	shown, changed, err := s.Transform(event.Object.Item)
	if err != nil {
		return wire.ErrExpired
	}
	s.noteSent(meta, shown, changed)
	if changed {
		frame.Event.Object.Item = shown
		frame.Bytes = s.appendBookmark(frame.Event.Append(nil))
	}
	return s.send(frame)
}

// noteSent reports whether the client may have had another version of the object than the one that it is shown now.
func (s *stream) noteSent(meta wire.Meta, shown wire.Item, changed bool) bool {
	previous, wasSent := s.sent[meta.Key()]
	if !changed && !wasSent && !s.versions.has(s.query.Resource, meta) {
		return false
	}
	shownMeta, _ := shown.Meta()
	version := sentVersion{rv: shownMeta.RV}
	if changed && shownMeta.RV == meta.RV {
		version.content = sha256.Sum256(shown.Raw)
	}
	s.sent[meta.Key()] = version
	return previous != version
}

// appendBookmark follows a rewritten object with the true position, so that the client does not resume from a
// synthetic resourceVersion.
func (s *stream) appendBookmark(out []byte) []byte {
	if !s.bookmarks || !s.ordered {
		return out
	}
	return render.Bookmark(s.objectType(), s.source.Encoding, s.position, false).Append(out)
}

func (s *stream) sendCorrections() error {
	var out []byte
	err := s.visitOverdue(func(item wire.Item) error {
		meta, err := item.Meta()
		if err != nil || meta.RV > s.position {
			// The watch itself will bring the newer ones.
			return err
		}
		shown, changed, err := s.Transform(item)
		if err != nil || !s.noteSent(meta, shown, changed) {
			return err
		}
		object := wire.Object{Type: s.objectType(), Item: shown}
		object.Item, err = render.Convert(object, s.source.Encoding)
		if err == nil {
			out = wire.Event{Type: wire.Modified, Object: object}.Append(out)
		}
		return err
	})
	if err != nil || out == nil {
		return err
	}
	return s.send(wire.Frame{Bytes: s.appendBookmark(out)})
}

// visitOverdue visits the objects that the changes since the last correction may concern.
func (s *stream) visitOverdue(visit func(wire.Item) error) error {
	due := s.due
	s.due = overdue{}
	if !due.everything && !slices.ContainsFunc(s.rules, func(r *Rule) bool { return r.Inputs != nil }) {
		return nil
	}
	if !slices.ContainsFunc(s.rules, (*Rule).isActive) && !slices.ContainsFunc(s.rules, s.versions.concerns) {
		s.dependents = nil
		return nil
	}
	s.Prepare()
	if due.everything || s.dependents == nil {
		s.dependents = newDependents()
		return s.source.Objects(visit)
	}
	for _, item := range s.dependents.of(due.inputs) {
		if err := visit(item); err != nil {
			return err
		}
	}
	return nil
}
