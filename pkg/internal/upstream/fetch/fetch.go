// Package fetch is the client for the requests that Holdfast makes itself, as opposed to those that it relays. It
// returns objects as raw bytes. It stores nothing, and never chooses a credential: each request is given one.
package fetch

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"time"

	"github.com/klauspost/compress/gzip"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// stallTimeout is how long a call may go without a byte of its response. The API server itself gives up after a minute.
const stallTimeout = 90 * time.Second

var errStalled = fmt.Errorf("the API server's response made no progress: %w", context.DeadlineExceeded)

// verdicts are the statuses from which callers conclude that a token is bad, a right missing or an object absent. From
// a balancer or a firewall they prove none of that, so they are reported as a 502.
var verdicts = []int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}

// Client makes requests with the credential that each one is given.
type Client struct {
	Pool      *upstream.Pool
	UserAgent string
}

// Request is one call.
type Request struct {
	Credential upstream.Credential
	// Method defaults to GET.
	Method string
	Path   string
	Query  url.Values
	Accept string
	// ETag makes the request conditional.
	ETag        string
	ContentType string
	Body        []byte
	// WatchFor is how long a watch lasts. It is zero for any other request.
	WatchFor time.Duration
}

// StatusError is a response other than success. Its Body is usually a metav1.Status.
type StatusError struct {
	Code int
	Body wire.Object
}

func (e *StatusError) Error() string {
	return fmt.Sprintf("the API server answered with status %d", e.Code)
}

// Code returns the status of a StatusError, and zero for any other error.
func Code(err error) int {
	if failure, ok := errors.AsType[*StatusError](err); ok {
		return failure.Code
	}
	return 0
}

// Stream sends the request, and passes a successful response, decompressed, to read.
func (c Client) Stream(ctx context.Context, r Request, read func(header http.Header, body io.Reader) error) error {
	call, progress, cancel := c.Pool.WithProgressTimeout(ctx, stallTimeout+r.WatchFor)
	defer cancel()
	err := c.stream(call, r, progress, read)
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(call), context.DeadlineExceeded) {
		return errStalled
	}
	return err
}

func (c Client) stream(ctx context.Context, r Request, progress func(), read func(http.Header, io.Reader) error) error {
	kind := upstream.Read
	if r.WatchFor > 0 {
		kind = upstream.Watch
	}
	target := &url.URL{Path: r.Path, RawQuery: r.Query.Encode()}
	req := &http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}}
	if r.Method != "" {
		req.Method, kind = r.Method, upstream.Write
		req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(r.Body)), int64(len(r.Body))
	}
	for name, value := range map[string]string{
		"User-Agent": c.UserAgent, "Accept": r.Accept, "Accept-Encoding": "gzip",
		"If-None-Match": r.ETag, "Content-Type": r.ContentType,
	} {
		if value != "" {
			req.Header.Set(name, value)
		}
	}
	resp, err := c.Pool.Do(req.WithContext(ctx), r.Credential, kind)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := Decompressed(resp.Header, progressReader{resp.Body, progress})
	if err != nil {
		return err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return read(resp.Header, body)
	}
	if !upstream.IsFromAPIServer(resp) && slices.Contains(verdicts, resp.StatusCode) {
		return &StatusError{Code: http.StatusBadGateway}
	}
	failure := &StatusError{Code: resp.StatusCode}
	failure.Body, _ = readObject(resp.Header, body)
	return failure
}

type progressReader struct {
	io.Reader
	progress func()
}

func (r progressReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	r.progress()
	return n, err
}

// Ping fails unless an API server says now that it is ready. One that will not tell this caller has answered too.
func (c Client) Ping(ctx context.Context, credential upstream.Credential) error {
	readyz := Request{Credential: credential, Path: "/readyz"}
	err := c.Stream(ctx, readyz, func(http.Header, io.Reader) error { return nil })
	if Code(err) == http.StatusForbidden {
		return nil
	}
	return err
}

// Decompressed undoes a response's Content-Encoding.
func Decompressed(header http.Header, body io.Reader) (io.Reader, error) {
	switch header.Get("Content-Encoding") {
	case "", "identity":
		return body, nil
	case "gzip":
		return gzip.NewReader(body)
	}
	return nil, wire.ErrMalformed
}

// ReadAll reads a body that is no larger than one object may be.
func ReadAll(body io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(body, wire.MaxObjectSize+1))
	if len(data) > wire.MaxObjectSize {
		return nil, wire.ErrTooLarge
	}
	return data, err
}

func readObject(header http.Header, body io.Reader) (wire.Object, error) {
	encoding, ok := wire.EncodingOf(header.Get("Content-Type"))
	if !ok {
		return wire.Object{}, wire.ErrMalformed
	}
	data, err := ReadAll(body)
	if err != nil {
		return wire.Object{}, err
	}
	return wire.ParseObject(encoding, data)
}

// Object sends a request whose response is one object.
func (c Client) Object(ctx context.Context, r Request) (object wire.Object, err error) {
	err = c.Stream(ctx, r, func(header http.Header, body io.Reader) error {
		object, err = readObject(header, body)
		return err
	})
	return object, err
}

// JSON sends a request and decodes its response.
func JSON[T any](ctx context.Context, c Client, r Request) (answer T, err error) {
	if r.Accept == "" {
		r.Accept = wire.MediaJSON
	}
	object, err := c.Object(ctx, r)
	if err == nil && json.Unmarshal(object.Item.Raw, &answer) != nil {
		err = wire.ErrMalformed
	}
	return answer, err
}
