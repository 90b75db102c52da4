// Package resume brings a view up to date by watching from its resourceVersion, which spares the link a whole list.
// It never lists in full itself: it returns an error, and leaves that to its caller.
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
	// timeout is also the watch's timeoutSeconds. The API server sends a bookmark two seconds before a watch times
	// out, so a shorter watch would get none.
	timeout = 3 * time.Second
)

// ErrListInFull means that the view has not been caught up.
var ErrListInFull = errors.New("the view cannot be caught up")

// Worthwhile reports whether the view is one to try CatchUp on.
func Worthwhile(e cache.Entry) bool {
	return e.Stored && e.RV != 0 && e.Bytes >= minBytes && e.Listed && !e.Denied && !e.Oversize && !e.NeedsRelist
}

// CatchUp returns a version that upstream had reached after the call began, and that the view on disk has reached too.
func CatchUp(
	ctx context.Context, c *cache.Cache, client fetch.Client, credential upstream.Credential, key cache.Key,
) (wire.RV, error) {
	c.Flush(ctx)
	checkpoint := c.Checkpoint(key)
	entry, _ := c.Entry(key)
	if checkpoint == nil || !Worthwhile(entry) {
		return 0, ErrListInFull
	}
	// This is a list with the caller's own credential, so it also proves the right to list.
	target, err := client.CurrentRV(ctx, credential, key.Query)
	if err != nil {
		return 0, err
	}
	checkpoint.Compare(target)
	if target < entry.RV {
		return 0, ErrListInFull
	}
	watch := checkpoint.Watch(entry.RV)
	defer watch.Close()
	if entry.RV < target {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		get := fetch.ForWatch(credential, key.Query, entry.Encoding, entry.RV, timeout)
		get.Query.Set("allowWatchBookmarks", "true")
		err := client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
			return recordUntil(watch, target, header, body)
		})
		if err != nil {
			return 0, err
		}
	}
	checkpoint.CaughtUp(ctx)
	entry, _ = c.Entry(key)
	if entry.RV < target || entry.NeedsRelist {
		return 0, ErrListInFull
	}
	return target, nil
}

func recordUntil(watch *cache.Watch, target wire.RV, header http.Header, body io.Reader) error {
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

// Resumer implements proxy.Resumer.
type Resumer struct {
	Cache  *cache.Cache
	Client fetch.Client
}

// CatchUp looks at the view first, since the function of the same name begins by forcing a write.
func (r Resumer) CatchUp(ctx context.Context, credential upstream.Credential, key cache.Key) (wire.RV, error) {
	if entry, _ := r.Cache.Entry(key); !Worthwhile(entry) {
		return 0, ErrListInFull
	}
	return CatchUp(ctx, r.Cache, r.Client, credential, key)
}
