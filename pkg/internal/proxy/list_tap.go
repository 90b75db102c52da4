package proxy

import (
	"errors"
	"io"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

func (x *exchange) recordList(client cache.Client, resp *http.Response) error {
	if x.recordRefusal(client, resp) {
		return nil
	}
	encoding, ok := wire.EncodingOf(resp.Header.Get("Content-Type"))
	// A list with a limit and a version is exact only by default, and informers relist that way.
	if !ok || x.info.Exact && x.r.URL.Query().Has("resourceVersionMatch") {
		x.proxy.Cache.Allow(client.Identity, x.info.Query)
		return nil
	}
	resp.Body = &listTap{x: x, client: client, encoding: encoding, header: resp.Header, source: resp.Body, left: resp.ContentLength}
	return nil
}

// listTap passes a list through byte for byte while it splits it. The parser
// does the reading, on the relay's own goroutine, and what it has read is
// handed on from out. So the list is in the cache's queue before its last byte
// reaches the client, and thus before that client's watch.
type listTap struct {
	x        *exchange
	client   cache.Client
	encoding wire.Encoding
	header   http.Header

	source io.ReadCloser
	// left is the rest of Content-Length, or negative.
	left int64
	err  error
	out  []byte
	sent int

	reader *wire.ListReader
	list   *cache.List
	form   request.Form
	done   bool
}

// pull is the parser's source.
type pull listTap

func (t *pull) Read(p []byte) (int, error) {
	if t.err != nil {
		return 0, t.err
	}
	n, err := t.source.Read(p)
	t.out = append(t.out, p[:n]...)
	if t.left -= int64(n); t.left == 0 && err == nil {
		err = io.EOF
	}
	t.err = err
	return n, err
}

func (t *listTap) Read(p []byte) (int, error) {
	for !t.done && (t.sent == len(t.out) || t.err != nil) {
		t.step()
	}
	if t.sent == len(t.out) {
		if t.err != nil {
			return 0, t.err
		}
		return t.source.Read(p)
	}
	n := copy(p, t.out[t.sent:])
	if t.sent += n; t.sent == len(t.out) {
		t.out, t.sent = t.out[:0], 0
	}
	return n, nil
}

// Close finishes a list whose client left as soon as it had every byte.
func (t *listTap) Close() error {
	if t.err == nil {
		t.err = io.EOF
	}
	for !t.done {
		t.step()
	}
	return t.source.Close()
}

func (t *listTap) step() {
	if err := t.next(); err != nil {
		t.list.Abandon()
		t.done = true
	}
}

var errNotStored = errors.New("the list is not stored")

func (t *listTap) next() error {
	if t.reader == nil {
		plain, err := fetch.Decompressed(t.header, (*pull)(t))
		if err != nil {
			return err
		}
		t.reader = wire.NewListReader(t.encoding, plain)
	}
	item, err := t.reader.Next()
	ended := errors.Is(err, io.EOF)
	if err != nil && !ended {
		return err
	}
	if t.list == nil || ended {
		if err := t.begin(); err != nil {
			return err
		}
	}
	if !ended {
		return t.list.Add(item)
	}
	if head := t.reader.Head; !t.list.EndPage(head) {
		t.list.Pause(head.Continue)
	}
	t.done = true
	return nil
}

// begin runs at the first item, when the list has shown its form, and checks that again at the end.
func (t *listTap) begin() error {
	info, c := t.x.info, t.x.proxy.Cache
	form, ok := info.FormOf(t.reader.Head.Type)
	switch {
	case !ok || t.list != nil && form != t.form:
		return errNotStored
	case t.list != nil:
	case info.Continue == "":
		t.list = c.BeginList(t.client, info.Query.In(form), t.encoding)
	default:
		t.list = c.ContinueList(t.client, info.Query.In(form), info.Continue)
	}
	if t.form = form; t.list == nil {
		return errNotStored
	}
	return nil
}
