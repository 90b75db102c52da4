package proxy

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// source is who gave an answer. Its values are those of a metric's label.
type source string

const (
	fromUpstream source = "upstream"
	fromCache    source = "cache"
	// fromSharedWatch is upstream's answer as a shared watch has it.
	fromSharedWatch source = "shared"
	// fromHoldfast is an error, or another answer that Holdfast made up.
	fromHoldfast source = "holdfast"
)

// answer is what every source gives, and what the steps after resolve work on. Its content is in one of three forms:
// events if that is set, else objects if that is set, else body.
//
// An answer from upstream starts as a body. It becomes objects or events only when a step has to look inside it.
type answer struct {
	source source
	code   int
	header http.Header
	// recorded is when upstream last confirmed an answer from the cache.
	recorded time.Time

	// body is opaque bytes. size is their number, or negative if that is not known.
	body io.Reader
	size int64
	// tap, if set, reads the body while it is being sent.
	tap func(io.Reader)
	// reservation covers what is buffered of a body from upstream.
	reservation *reservation
	// plain is the decompressed body, once buffer has been called.
	plain    []byte
	buffered bool

	// objects encodes an object or a list, after passing each item through transform if that is not nil.
	objects   func(transform transformFunc, begin render.Begin) error
	transform transformFunc
	// retained, if set, takes the place of an object that the cache knows to be absent.
	retained *wire.Object

	events *wire.Stream
}

type transformFunc func(wire.Item) (shown wire.Item, changed bool, err error)

func responseAnswer(response *request.Response) *answer {
	a := &answer{source: fromCache, code: response.Code, header: response.Header, recorded: response.Recorded}
	if response.Recorded.IsZero() {
		a.source = fromHoldfast
	}
	a.body, a.size = bytes.NewReader(response.Body), int64(len(response.Body))
	return a
}

func (a *answer) encoding() (wire.Encoding, bool) {
	return wire.EncodingOf(a.header.Get("Content-Type"))
}

// buffer reads a small body, which is still sent as it came, and returns it decompressed. It returns nil if the body is
// too large or cannot be decompressed.
func (a *answer) buffer() ([]byte, error) {
	if a.buffered {
		return a.plain, nil
	}
	a.buffered = true
	var raw bytes.Buffer
	raw.Grow(int(min(max(a.size, 0), smallBuffer)) + bytes.MinRead)
	if _, err := raw.ReadFrom(io.LimitReader(a.reservation.keeping(a.body), wire.MaxObjectSize+1)); err != nil {
		return nil, err
	}
	if raw.Len() > wire.MaxObjectSize {
		a.body = io.MultiReader(&raw, a.body)
		return nil, nil
	}
	a.body, a.size, a.plain = bytes.NewReader(raw.Bytes()), int64(raw.Len()), raw.Bytes()
	if a.header.Get("Content-Encoding") != "" {
		var err error
		if a.plain, err = a.readPlain(&raw, wire.MaxObjectSize); isLimit(err) {
			return nil, err
		}
	}
	return a.plain, nil
}

// object buffers the body and parses it. The object is empty if the body is not one.
func (a *answer) object() (wire.Object, error) {
	encoding, ok := a.encoding()
	if !ok {
		return wire.Object{}, nil
	}
	body, err := a.buffer()
	object, parseErr := wire.ParseObject(encoding, body)
	if parseErr != nil {
		return wire.Object{}, err
	}
	return object, err
}

// readPlain decompresses a body of at most limit bytes.
func (a *answer) readPlain(body io.Reader, limit int) ([]byte, error) {
	plain, err := fetch.Decompressed(a.header, body)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(a.reservation.keeping(plain), int64(limit)+1))
	switch {
	case err != nil:
		return nil, err
	case len(data) > limit:
		return nil, wire.ErrTooLarge
	}
	return data, nil
}

// copyBody sends the body, and lets the tap read it on the way.
func (a *answer) copyBody(w io.Writer) error {
	if a.tap == nil {
		_, err := io.Copy(w, a.body)
		return err
	}
	t := &tee{from: a.body, to: w, left: a.size}
	a.tap(t)
	if t.writeErr != nil {
		return t.writeErr
	}
	if t.readErr == nil {
		_, err := io.Copy(w, a.body)
		return err
	}
	if !errors.Is(t.readErr, io.EOF) {
		return t.readErr
	}
	_, err := w.Write(t.last)
	return err
}

var errClientLeft = errors.New("the client has left")

// tee is an io.TeeReader that keeps back the last bytes. The tap has so finished with a list before its client has,
// and the list is in the write queue ahead of that client's watch.
type tee struct {
	from io.Reader
	to   io.Writer
	// left is the rest of Content-Length, or negative.
	left              int64
	last              []byte
	readErr, writeErr error
}

func (t *tee) Read(p []byte) (int, error) {
	switch {
	case t.readErr != nil:
		return 0, t.readErr
	case t.writeErr != nil:
		return 0, errClientLeft
	}
	var n int
	n, t.readErr = t.from.Read(p)
	t.left -= int64(n)
	if t.left == 0 && t.readErr == nil {
		t.readErr = io.EOF
	}
	if errors.Is(t.readErr, io.EOF) {
		t.last = bytes.Clone(p[:n])
	} else if n > 0 {
		_, t.writeErr = t.to.Write(p[:n])
	}
	return n, t.readErr
}
