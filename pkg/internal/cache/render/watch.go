package render

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// WatchMediaType returns the Content-Type of a watch.
func WatchMediaType(encoding wire.Encoding) string {
	if encoding == wire.Protobuf {
		return wire.MediaProtobuf + ";stream=watch"
	}
	return wire.MediaJSON
}

// Watch begins the response to a watch, and sends the answer's objects as initial events if the client wants them. It
// returns the format in which later events must be sent.
func Watch(info *request.Info, answer *cache.Answer, begin Begin) (format request.Format, err error) {
	err = negotiate(info, answer, func(r renderer) error {
		format = r.format
		if !info.WantsInitialEvents() {
			begin(WatchMediaType(format.Encoding), 0)
			return nil
		}
		end, err := r.endOfInitialEvents()
		if err != nil {
			return err
		}
		plan := r.plan
		if end != nil {
			// The first pass may be skipped only if a bookmark closes the initial events. Without one, a client could
			// take a stream that failed halfway for the whole list.
			plan = r.planList
		}
		pg, err := plan(Token{}, 0)
		if err != nil {
			return err
		}
		w := begin(WatchMediaType(format.Encoding), 0)
		return interrupted(pg.write(w, pg.buffer(), r.appendAdded, end))
	})
	return format, err
}

func (r renderer) appendAdded(out []byte, item wire.Item) ([]byte, error) {
	object, err := r.object(item)
	if err != nil {
		return nil, err
	}
	return wire.Event{Type: wire.Added, Object: object}.Append(out), nil
}

// endOfInitialEvents returns the encoded bookmark that closes a WatchList, or nil if the client expects none.
func (r renderer) endOfInitialEvents() ([]byte, error) {
	if !r.info.WatchList || !r.info.Bookmarks {
		return nil, nil
	}
	if r.format.Form.IsTable() || r.answer.RV == 0 {
		return nil, cache.UnknownError("it cannot be given as a streamed list; a plain list may work")
	}
	t, err := r.itemType()
	if err != nil {
		return nil, err
	}
	return Bookmark(t, r.format.Encoding, r.answer.RV, true).Append(nil), nil
}

// Bookmark returns a bookmark event, which may be the one that ends a WatchList's initial events.
func Bookmark(t wire.Type, encoding wire.Encoding, rv wire.RV, endsInitialEvents bool) wire.Event {
	object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: rv.String()}}
	if endsInitialEvents {
		object.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	item, _ := scheme.Encode(object, encoding) // Metadata always encodes.
	return wire.Event{Type: wire.Bookmark, Object: wire.Object{Type: t, Item: item}}
}
