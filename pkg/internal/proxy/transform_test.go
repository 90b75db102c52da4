package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func itemNamed(name string) wire.Item {
	return wire.Item{Encoding: wire.JSON, Raw: fmt.Appendf(nil, `{"metadata":{"name":%q}}`, name)}
}

func TestEveryPassOverAListShowsTheSameItems(t *testing.T) {
	suffix := "-first"
	scan := transformScan(func(visit func([]byte, wire.Item) error) error {
		if err := visit([]byte("a"), itemNamed("a")); err != nil {
			return err
		}
		return visit([]byte("b"), itemNamed("b"))
	}, func(item wire.Item) (wire.Item, bool, error) {
		meta, err := item.Meta()
		return itemNamed(meta.Name + suffix), true, err
	})
	_ = scan(func([]byte, wire.Item) error { return io.EOF })
	suffix = "-second"
	var names []string
	err := scan(func(_ []byte, item wire.Item) error {
		meta, err := item.Meta()
		names = append(names, meta.Name)
		return err
	})
	if want := []string{"a-first", "b-second"}; err != nil || !slices.Equal(names, want) {
		t.Errorf("the second pass gave %v, %v, want %v", names, err, want)
	}
}

// failingTransformer cannot transform the object named b.
type failingTransformer struct{ Transformer }

func (failingTransformer) Prepare() bool { return true }

func (failingTransformer) Transform(item wire.Item) (wire.Item, bool, error) {
	if bytes.Contains(item.Raw, []byte(`"b"`)) {
		return item, false, errors.New("no")
	}
	return item, false, nil
}

func TestWhatCannotBeTransformedIsNotSent(t *testing.T) {
	const head = `{"apiVersion":"v1","kind":"Things","metadata":{"name":"a"},"items":[{"metadata":{"name":"a"}}`
	for name, c := range map[string]struct {
		path, contentType, body string
		sent                    bool
	}{
		"a list that can":     {"/api/v1/things", wire.MediaJSON, head + `]}`, true},
		"one item of a list":  {"/api/v1/things", wire.MediaJSON, head + `,{"metadata":{"name":"b"}}]}`, false},
		"a list cut short":    {"/api/v1/things", wire.MediaJSON, head, false},
		"an object":           {"/api/v1/things/b", wire.MediaJSON, string(itemNamed("b").Raw), false},
		"another encoding":    {"/api/v1/things/a", "application/cbor", "a", false},
		"a watch in that one": {"/api/v1/things?watch=1", "application/cbor-seq", "a", false},
	} {
		x, w := newTestExchange(t, c.path)
		x.transformer = failingTransformer{}
		a := x.relayedAnswer(c.contentType, strings.NewReader(c.body), -1)
		err := x.transform(a)
		if err == nil {
			err = x.respond(a)
		}
		if c.sent && (err != nil || w.Body.String() != c.body) || !c.sent && (err == nil || x.begun) {
			t.Errorf("%s: the client was sent %q, and the error is %v", name, w.Body, err)
		}
	}
}
