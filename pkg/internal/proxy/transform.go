package proxy

import (
	"bytes"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxTransformed bounds a relayed list that has to be transformed, since it is held in memory for that.
const maxTransformed = 64 << 20

var errUntransformable = unavailable("it has to be rewritten, which takes JSON or protobuf, in pages of at most 64 MiB")

// transform changes what the client is shown, whatever the source, and whether or not the answer is stored. It never
// falls back on upstream's own object: what cannot be transformed is not sent.
func (x *exchange) transform(a *answer) error {
	if err := x.retain(a); err != nil || a.code != http.StatusOK || !x.Verb.IsRead() {
		return err
	}
	if x.transformer == nil {
		x.transformer = x.proxy.TransformerFor(&x.Call)
	}
	t := x.transformer
	switch {
	case t == nil:
		return nil
	case x.Verb == request.Watch && a.objects == nil && x.parseEvents(a):
		a.events = new(t.Wrap(*a.events, x.Options))
		return nil
	case !t.Prepare():
		return nil
	}
	a.transform = func(item wire.Item) (wire.Item, bool, error) {
		shown, changed, err := t.Transform(item)
		if err != nil {
			return wire.Item{}, false, unavailable("%v", err)
		}
		return shown, changed, nil
	}
	if a.objects == nil {
		return x.parseObjects(a)
	}
	return nil
}

// parseObjects turns the body of a relayed GET or list into objects.
func (x *exchange) parseObjects(a *answer) error {
	encoding, ok := a.encoding()
	if !ok || x.Verb == request.Watch {
		return errUntransformable
	}
	raw := &boundedBuffer{}
	a.body = a.reservation.keeping(a.body)
	if err := a.copyBody(raw); err != nil {
		return err
	}
	body, err := a.readPlain(&raw.buffer, maxTransformed)
	if isLimit(err) {
		return err
	}
	if err != nil {
		return errUntransformable
	}
	a.dropEncodingHeaders()
	a.objects = func(transform transformFunc, begin render.Begin) error {
		transformBody := transformObject
		if x.Verb == request.List {
			transformBody = transformList
		}
		shown, err := transformBody(encoding, body, transform)
		if err == nil {
			_, err = begin(a.header.Get("Content-Type"), len(shown)).Write(shown)
		}
		return err
	}
	return nil
}

type boundedBuffer struct{ buffer bytes.Buffer }

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if b.buffer.Len()+len(p) > maxTransformed {
		return 0, errUntransformable
	}
	return b.buffer.Write(p)
}

func transformObject(encoding wire.Encoding, body []byte, transform transformFunc) ([]byte, error) {
	object, err := wire.ParseObject(encoding, body)
	if err != nil {
		return nil, errUntransformable
	}
	shown, changed, err := transform(object.Item)
	if !changed {
		return body, err
	}
	return wire.Object{Type: object.Type, Item: shown}.Append(nil), nil
}

func transformList(encoding wire.Encoding, body []byte, transform transformFunc) ([]byte, error) {
	head, items, err := wire.SplitList(encoding, body)
	if err != nil {
		return nil, errUntransformable
	}
	anyChanged := false
	for i, item := range items {
		shown, changed, err := transform(item)
		if err != nil {
			return nil, err
		}
		items[i], anyChanged = shown, anyChanged || changed
	}
	if !anyChanged {
		return body, nil
	}
	return wire.JoinList(encoding, head, items), nil
}

type scanFunc = func(visit func(key []byte, item wire.Item) error) error

func applyTransform(objects *cache.Answer, transform transformFunc) {
	if transform != nil && objects.Scan != nil {
		objects.Scan, objects.Measure = transformScan(objects.Scan, transform), nil
	}
}

// transformScan transforms each stored item once. A large list is scanned twice, first for its size, and the second
// pass must give the same bytes even if the transformation has changed meanwhile.
func transformScan(scan scanFunc, transform transformFunc) scanFunc {
	changedItems := map[string]wire.Item{}
	// A pass may end early, and a later one go further.
	var reached []byte
	return func(visit func([]byte, wire.Item) error) error {
		return scan(func(key []byte, item wire.Item) error {
			if bytes.Compare(key, reached) > 0 {
				shown, changed, err := transform(item)
				if err != nil {
					return err
				}
				if changed {
					changedItems[string(key)] = shown.Clone()
				}
				reached = append(reached[:0], key...)
			}
			if shown, ok := changedItems[string(key)]; ok {
				item = shown
			}
			return visit(key, item)
		})
	}
}
