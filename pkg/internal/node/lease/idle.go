package lease

import (
	"context"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// onlineClock counts the time for which the link has been up in this run.
type onlineClock struct {
	before time.Duration
	// since is zero while the link is down.
	since time.Time
}

func (c onlineClock) isUp() bool { return !c.since.IsZero() }

func (c onlineClock) now() time.Duration {
	if !c.isUp() {
		return c.before
	}
	return c.before + time.Since(c.since)
}

// SetOnline tells the Keeper of the state of the link.
func (k *Keeper) SetOnline(online bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.link = onlineClock{before: k.link.now()}
	if online {
		k.link.since = time.Now()
	}
	k.changed.Send()
}

// expireIdle ends the eligibility of each Lease that has gone unrenewed for its duration with the link up. Another
// machine may take it from then on, and nobody here need see that.
func (k *Keeper) expireIdle(ctx context.Context) {
	for {
		var due <-chan time.Time
		if left, found := k.nextExpiry(); found {
			due = time.After(left)
		}
		select {
		case <-ctx.Done():
			return
		case <-k.changed:
		case <-due:
			k.expireDue(ctx)
		}
	}
}

// expiry is on the onlineClock.
func (e *entry) expiry() time.Duration {
	// A local release shortens the duration, but upstream's is the one that keeps other machines out.
	return e.renewedOnline + max(e.upstream.duration(), e.current().duration())
}

func (k *Keeper) nextExpiry() (left time.Duration, found bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now := k.link.now()
	for _, e := range k.entries {
		if e.eligible && (!found || e.expiry()-now < left) {
			left, found = e.expiry()-now, true
		}
	}
	return left, found && k.link.isUp()
}

// expireDue first makes sure that the link is up, since a silent cut goes unnoticed while nobody asks anything.
func (k *Keeper) expireDue(ctx context.Context) {
	k.mu.Lock()
	asked := k.link.now()
	k.mu.Unlock()
	err := k.Client.Ping(ctx, k.Own())
	if upstream.IsOffline(err) || ctx.Err() != nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.entries {
		if e.eligible && e.expiry() <= asked {
			e.lose("it expired while the link was up, so that another machine may have taken it")
		}
	}
}
