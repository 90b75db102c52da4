package repair

import (
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// watchTimeout is the timeoutSeconds of a watch that closes a gap. The API server sends a bookmark once a minute
	// and two seconds before a watch times out, so this gets one within about a second, and a shorter one gets none.
	watchTimeout = 3 * time.Second
	// maxWatchRetries is how often a watch is tried again that upstream fails, since a list may work where it does not.
	maxWatchRetries = 3
	// maxExcessBytes is how much more than its view's size a gap's events may take, before a list is the cheaper way.
	maxExcessBytes = 1 << 20
)

var (
	errListInFull = errors.New("the view cannot be caught up")
	errGapCovered = errors.New("the watch has covered the gap")
)

// catchUp repairs a stale view with the events that it has missed, or has it listed if that cannot be done.
func (c *Controller) catchUp(ctx context.Context, a *attempt) error {
	// The view's latest bookmarks may not have been committed, and its version on disk be too old to watch from.
	c.Cache.Flush(ctx)
	if err := c.Store.WaitForRoom(ctx); err != nil {
		return err
	}
	entry, err := c.repairable(a.key)
	if err != nil {
		return err
	}
	err = c.closeGap(ctx, a, entry)
	switch {
	case err == nil:
		c.catchUps.Add(1)
		c.queueRepair(a.key)
	case needsList(err, a.failures):
		c.queues.add(taskFor(relist, entry), 0)
		return errNothingToDo
	}
	return err
}

// needsList tells the errors that another watch would get too, such as a 410, from those that may pass.
func needsList(err error, failures int) bool {
	switch code := fetch.Code(err); {
	case code == 0:
		return errors.Is(err, errListInFull) || isUnreadable(err)
	case code >= http.StatusInternalServerError:
		return failures >= maxWatchRetries
	default:
		return code != http.StatusUnauthorized && code != http.StatusTooManyRequests
	}
}

// closeGap watches from the view's version to the one that it wants. Only an event or a bookmark at or past that
// version proves that nothing is missing: the API server also ends a watch cleanly with events unsent. So each watch
// that falls short is followed by another, for as long as they make progress.
func (c *Controller) closeGap(ctx context.Context, a *attempt, entry cache.Entry) error {
	checkpoint := c.Cache.Checkpoint(a.key)
	if checkpoint == nil {
		return errNothingToDo
	}
	gap, ok := checkpoint.Gap()
	if !ok {
		return errListInFull
	}
	proceed := func() error {
		if a.bytes > entry.Bytes+maxExcessBytes {
			return errListInFull
		}
		// Events that outrun the disk would be dropped, and cross the link again.
		return c.Store.WaitForRoom(ctx)
	}
	for compared := false; gap.From < gap.To; {
		from := gap.From
		if !gap.IsOpenEnded() {
			var err error
			if gap.From, err = watchGap(ctx, c.Client, a, checkpoint, entry.Encoding, gap, proceed); err != nil {
				return err
			}
		}
		switch {
		case gap.From >= gap.To:
		case !compared:
			// Upstream may not have that version at all, as after a restore of etcd. Asking it also brings its watch
			// cache up to date, which is where bookmarks get their versions.
			current, err := c.compareVersions(ctx, a)
			if err != nil {
				return err
			}
			if current < gap.From {
				return errListInFull
			}
			gap.To, compared = min(gap.To, current), true
		case gap.From == from:
			// A resource with no watch cache sends no bookmarks, and an aggregated API need not.
			return errListInFull
		}
	}
	checkpoint.CaughtUp(ctx)
	return nil
}

// watchGap records one watch, until it has covered the gap or upstream ends it. It returns the version reached.
// proceed is called before each event is read, and may end the watch with an error.
func watchGap(
	ctx context.Context, client Client, a *attempt, checkpoint *cache.Checkpoint, encoding wire.Encoding, gap cache.Gap,
	proceed func() error,
) (wire.RV, error) {
	watch := checkpoint.Watch(gap.From)
	defer watch.Close()
	get := fetch.ForWatch(a.credential, a.key.Query, encoding, gap.From, watchTimeout).WithBookmarks()
	err := client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
		if err := proceed(); err != nil {
			return err
		}
		return fetch.ReadEvents(header, countingReader{body, &a.bytes}, func(frame wire.Frame) error {
			if err := record(watch, a.key.Query, frame.Event); err != nil {
				return err
			}
			if watch.Position() >= gap.To {
				return errGapCovered
			}
			return proceed()
		})
	})
	if errors.Is(err, errGapCovered) {
		err = nil
	}
	return watch.Position(), err
}

func record(watch *cache.Watch, query request.Query, event wire.Event) error {
	if err := fetch.EventError(event); err != nil {
		return err
	}
	// A bookmark says only how far the watch has come, which it may do in any form.
	if event.Type != wire.Bookmark && !query.IsAnsweredBy(event.Object.Type) {
		return wire.ErrMalformed
	}
	return watch.Record(event)
}
