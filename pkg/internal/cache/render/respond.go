package render

import (
	"bytes"
	"errors"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	writeBytes = 256 << 10
	// maxYAML bounds what is converted to YAML, which takes many times its size in memory.
	maxYAML = 8 << 20
)

// Get sends an answer's one object, and reports whether there is one.
func Get(info *request.Info, answer *cache.Answer, begin Begin) (found bool, err error) {
	var stored wire.Item
	if err := answer.Scan(func(_ []byte, item wire.Item) error { stored, found = item.Clone(), true; return nil }); err != nil {
		return false, err
	}
	if !found {
		// The API server refuses an Accept header before it looks for the object.
		return false, negotiate(info, answer, func(presenter) error { return nil })
	}
	return true, negotiate(info, answer, func(p presenter) error {
		item, err := p.item(stored)
		if err != nil {
			return err
		}
		object, err := p.object(item)
		if err != nil {
			return err
		}
		return p.send(encode(object), begin)
	})
}

func (p presenter) send(body []byte, begin Begin) (err error) {
	if p.format.YAML {
		if body, err = yaml.JSONToYAML(body); err != nil {
			return errFormat
		}
	}
	if _, err := begin(p.format.MediaType(), len(body)).Write(body); err != nil {
		return ErrInterrupted
	}
	return nil
}

// List sends the page of an answer that follows a token, or the first for the zero Token.
func List(info *request.Info, answer *cache.Answer, from Token, begin Begin) error {
	limit := info.Limit
	if info.AnyRV && info.Continue == "" || answer.RV == 0 {
		// The API server does not page what it takes from its own cache either.
		limit = 0
	}
	return negotiate(info, answer, func(p presenter) error {
		head, err := p.listHead()
		if err != nil {
			return err
		}
		pg, err := p.planList(from, limit)
		if err != nil {
			return err
		}
		if pg.remaining > 0 {
			head.Continue = Token{answer.RV, string(pg.last), pg.remaining}.String()
			if info.Query.Labels == "" && info.Query.FieldSelector() == "" {
				head.Remaining = pg.remaining
			}
		}
		if !p.format.YAML {
			return interrupted(pg.writeList(head, begin(p.format.MediaType(), pg.size)))
		}
		var whole bytes.Buffer
		if pg.size > maxYAML {
			return cache.UnknownError("it is too large to be given as YAML at once; ask for JSON, or set a limit")
		} else if err := pg.writeList(head, &whole); err != nil {
			return err
		}
		return p.send(whole.Bytes(), begin)
	})
}

func interrupted(err error) error {
	if err != nil {
		return errors.Join(ErrInterrupted, err)
	}
	return nil
}

func (pg *page) writeList(head wire.ListHead, w io.Writer) error {
	joiner := wire.ListJoiner{Encoding: pg.format.Encoding, Head: head}
	return pg.write(w, joiner.AppendStart(pg.buffer(), pg.size), func(out []byte, item wire.Item) ([]byte, error) {
		return joiner.AppendItem(out, item.Raw), nil
	}, joiner.AppendEnd(nil))
}

func (pg *page) buffer() []byte { return make([]byte, 0, min(pg.size, writeBytes)+4<<10) }

func (pg *page) write(w io.Writer, out []byte, add func([]byte, wire.Item) ([]byte, error), end []byte) error {
	err := pg.each(func(item wire.Item) (err error) {
		if out, err = add(out, item); err == nil && len(out) >= writeBytes {
			_, err = w.Write(out)
			out = out[:0]
		}
		return err
	})
	if err == nil {
		_, err = w.Write(append(out, end...))
	}
	return err
}

// WatchMediaType returns the Content-Type of a watch.
func WatchMediaType(encoding wire.Encoding) string {
	if encoding == wire.Protobuf {
		return wire.MediaProtobuf + ";stream=watch"
	}
	return wire.MediaJSON
}

// Watch begins a watch, with the answer's objects if the client wants them. It returns the stream's format.
func Watch(info *request.Info, answer *cache.Answer, begin Begin) (format request.Format, err error) {
	err = negotiate(info, answer, func(p presenter) error {
		format = p.format
		if !info.WantsInitialEvents() {
			begin(WatchMediaType(format.Encoding), 0)
			return nil
		}
		end, err := p.endOfInitialEvents()
		if err != nil {
			return err
		}
		plan := p.plan
		if end != nil {
			// Only a closing bookmark lets a client tell that it has had every object.
			plan = p.planList
		}
		pg, err := plan(Token{}, 0)
		if err != nil {
			return err
		}
		return interrupted(pg.write(begin(WatchMediaType(format.Encoding), 0), pg.buffer(), func(out []byte, item wire.Item) ([]byte, error) {
			object, err := p.object(item)
			if err != nil {
				return nil, err
			}
			return wire.Event{Type: wire.Added, Object: object}.Append(out), nil
		}, end))
	})
	return format, err
}

func (p presenter) endOfInitialEvents() ([]byte, error) {
	if !p.info.WatchList || !p.info.Bookmarks {
		return nil, nil
	}
	if p.format.Form.IsTable() || p.answer.RV == 0 {
		return nil, cache.UnknownError("it cannot be given as a streamed list; a plain list may work")
	}
	t, err := p.itemType()
	if err != nil {
		return nil, err
	}
	return Bookmark(t, p.format.Encoding, p.answer.RV, true).Append(nil), nil
}

// Bookmark returns a bookmark event, which may be the one that ends a streamed list.
func Bookmark(t wire.Type, encoding wire.Encoding, rv wire.RV, endsInitialEvents bool) wire.Event {
	object := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{ResourceVersion: rv.String()}}
	if endsInitialEvents {
		object.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
	}
	item, _ := scheme.Encode(object, encoding) // Metadata always encodes.
	return wire.Event{Type: wire.Bookmark, Object: wire.Object{Type: t, Item: item}}
}
