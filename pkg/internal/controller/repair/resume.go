package repair

import (
	"context"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// minResumeBytes is the size below which a list costs little more than catching up, and takes a second less.
const minResumeBytes = 64 << 10

// Resumer brings a view up to date by watching from its resourceVersion, which spares the link a whole list. It is what
// --resume-lists turns on for clients' lists. After an error, its caller lists in full.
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
	if entry.RV < target {
		// A client is waiting, so one watch is all that is tried.
		ctx, cancel := context.WithTimeout(ctx, watchTimeout)
		defer cancel()
		gap := cache.Gap{From: entry.RV, To: target}
		a := &attempt{task: taskFor(catchUp, entry), credential: credential}
		if _, err := watchGap(ctx, FetchClient{r.Client}, a, checkpoint, entry.Encoding, gap, ctx.Err); err != nil {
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
