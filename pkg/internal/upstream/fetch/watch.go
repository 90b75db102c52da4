package fetch

import (
	"io"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// WithBookmarks returns the watch with bookmarks asked for.
func (r Request) WithBookmarks() Request {
	r.Query = cloneQuery(r.Query)
	r.Query.Set("allowWatchBookmarks", "true")
	return r
}

// ReadEvents visits the events of a watch's response. It returns nil when upstream ends the watch.
func ReadEvents(header http.Header, body io.Reader, visit func(wire.Frame) error) error {
	encoding, ok := wire.EncodingOf(header.Get("Content-Type"))
	if !ok {
		return wire.ErrMalformed
	}
	for frames := wire.NewWatchReader(encoding, body); ; {
		bytes, event, err := frames.Next()
		if err == io.EOF { //nolint:errorlint // A broken connection's error may wrap io.EOF.
			return nil
		}
		if err == nil && event.Type != "" {
			err = visit(wire.Frame{Bytes: bytes, Event: event})
		}
		if err != nil {
			return err
		}
	}
}

// EventError returns the StatusError that an ERROR event carries, and nil for any other event.
func EventError(event wire.Event) error {
	if status, ok := event.Object.Status(); ok && event.Type == wire.Error && status.Code != 0 {
		return &StatusError{Code: int(status.Code), Body: event.Object}
	}
	return nil
}
