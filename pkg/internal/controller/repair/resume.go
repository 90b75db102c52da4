package repair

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
	// minResumeBytes is the size below which a list costs little more than catching up, and takes a second less.
	minResumeBytes = 64 << 10
	// resumeTimeout is also the watch's timeoutSeconds. The API server sends a bookmark two seconds before a watch
	// times out, so a shorter watch would get none.
	resumeTimeout = 3 * time.Second
)

var errListInFull = errors.New("the view cannot be caught up")

// Resumer brings a view up to date by watching from its resourceVersion, which spares the link a whole list. It is what
// --resume-lists turns on, for the controller and for the proxy. After an error, its caller lists in full.
type Resumer struct {
	Cache  *cache.Cache
	Client fetch.Client
}

func isWorthResuming(e cache.Entry) bool {
	return e.Stored && e.RV != 0 && e.Bytes >= minResumeBytes && e.Listed && !e.Denied && !e.Oversize && !e.NeedsRelist
}

// CatchUp implements proxy.Resumer. It looks at the view first, so that a client's small list forces no write.
func (r *Resumer) CatchUp(ctx context.Context, credential upstream.Credential, key cache.Key) (wire.RV, error) {
	if entry, _ := r.Cache.Entry(key); !isWorthResuming(entry) {
		return 0, errListInFull
	}
	return r.catchUp(ctx, credential, key)
}

// catchUp returns a version that upstream had reached after the call began, and that the view on disk has reached too.
func (r *Resumer) catchUp(ctx context.Context, credential upstream.Credential, key cache.Key) (wire.RV, error) {
	r.Cache.Flush(ctx)
	checkpoint := r.Cache.Checkpoint(key)
	entry, _ := r.Cache.Entry(key)
	if checkpoint == nil || !isWorthResuming(entry) {
		return 0, errListInFull
	}
	// This is a list with the caller's own credential, so it also proves the right to list.
	target, err := r.Client.CurrentRV(ctx, credential, key.Query)
	if err != nil {
		return 0, err
	}
	checkpoint.Compare(target)
	if target < entry.RV {
		return 0, errListInFull
	}
	watch := checkpoint.Watch(entry.RV)
	defer watch.Close()
	if entry.RV < target {
		ctx, cancel := context.WithTimeout(ctx, resumeTimeout)
		defer cancel()
		get := fetch.ForWatch(credential, key.Query, entry.Encoding, entry.RV, resumeTimeout)
		get.Query.Set("allowWatchBookmarks", "true")
		err := r.Client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
			return recordUntil(watch, target, header, body)
		})
		if err != nil {
			return 0, err
		}
	}
	checkpoint.CaughtUp(ctx)
	entry, _ = r.Cache.Entry(key)
	if entry.RV < target || entry.NeedsRelist {
		return 0, errListInFull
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
