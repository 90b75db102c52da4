// Package resume brings a view up to date with the events that it has missed, in place of a whole list.
package resume

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// minBytes is the size below which a list costs little more than catching up, and takes a second less.
	minBytes = 64 << 10
	// within is also the watch's timeoutSeconds. The API server sends a bookmark
	// two seconds before a watch times out, so a shorter one would get none.
	within = 3 * time.Second
)

// ErrListInFull means that the view has not been caught up.
var ErrListInFull = errors.New("the view cannot be caught up")

// Worthwhile reports whether the view is one to try CatchUp on.
func Worthwhile(e cache.Entry) bool {
	return e.Stored && e.RV != 0 && e.Bytes >= minBytes && e.Listed && !e.Denied && !e.Oversize && !e.NeedsRelist
}

// CatchUp returns a version that upstream had reached after the call began, and that the view on disk has reached too.
func CatchUp(ctx context.Context, c *cache.Cache, client fetch.Client, credential upstream.Credential, key cache.Key) (wire.RV, error) {
	c.Flush(ctx)
	mark := c.Checkpoint(key)
	entry, _ := c.Entry(key)
	if mark == nil || !Worthwhile(entry) {
		return 0, ErrListInFull
	}
	// This is a list with the caller's own credential, so it also proves the right to list.
	target, err := client.CurrentRV(ctx, credential, key.Query)
	if err != nil {
		return 0, err
	}
	if mark.Compare(target); target < entry.RV {
		return 0, ErrListInFull
	}
	watch := mark.Watch(entry.RV)
	defer watch.Close()
	if entry.RV < target {
		ctx, cancel := context.WithTimeout(ctx, within)
		defer cancel()
		get := fetch.ForWatch(credential, key.Query, entry.Encoding, entry.RV, within)
		get.Query.Set("allowWatchBookmarks", "true")
		if err := client.Stream(ctx, get, func(header http.Header, body io.Reader) error { return follow(watch, target, header, body) }); err != nil {
			return 0, err
		}
	}
	mark.CaughtUp(ctx)
	if entry, _ = c.Entry(key); entry.RV < target || entry.NeedsRelist {
		return 0, ErrListInFull
	}
	return target, nil
}

func follow(watch *cache.Watch, target wire.RV, header http.Header, body io.Reader) error {
	encoding, ok := wire.EncodingOf(header.Get("Content-Type"))
	if !ok {
		return wire.ErrMalformed
	}
	for frames := wire.NewWatchReader(encoding, body); watch.Position() < target; {
		_, event, err := frames.Next()
		if err == nil && event.Type != "" {
			err = watch.Record(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
