package gc

import (
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// eraseTokens erases the saved TokenRequest answers of deleted pods, and stops their tokens from counting offline.
func (c *Controller) eraseTokens(u usage) {
	// A token can be recorded just ahead of its pod, so a pod counts as deleted only if two passes in a row miss it.
	missing := map[string]bool{}
	confirmMissing := func(uid string) bool {
		missing[uid] = true
		return c.missingPods[uid]
	}
	revoked := map[string]bool{}
	now := c.LastContact()
	erased := c.Replayer.Tokens.Erase(func(id string, token replay.TokenInfo) bool {
		uid := token.Key.PodUID
		if uid == "" {
			// A token that is bound to no pod goes when it expires, unless a start would ask for it again.
			return !token.Expires.IsZero() && token.Expires.Before(now) && !u.reads.IncludesIdentity(id)
		}
		if uids := u.current[id]; uids == nil || uids[uid] || u.unreadable[id] {
			return false
		}
		revoked[token.Hash] = confirmMissing(uid)
		return revoked[token.Hash]
	})
	c.Tokens.Forget(func(_ identity.Identity, hash string) bool { return revoked[hash] })
	c.missingPods = missing
	c.count(&c.counts.Tokens, erased)
}

// eraseIdentities forgets the identities that have had no view for EraseUnusedAfter. A token that is still saved for a
// pod goes on counting, since kubelet would hand it to that pod after an offline reboot.
func (c *Controller) eraseIdentities(u usage) {
	hasView, saved := map[string]bool{}, map[string]bool{}
	for _, e := range c.Cache.Entries() {
		hasView[e.Key.Identity] = true
	}
	// This only visits the saved tokens. It erases none.
	c.Replayer.Tokens.Erase(func(_ string, token replay.TokenInfo) bool {
		saved[token.Hash] = true
		return false
	})
	viewless, erased := map[string]time.Duration{}, map[string]bool{}
	isDue := func(id string) bool {
		if hasView[id] || u.reads.IncludesIdentity(id) {
			return false
		}
		viewless[id] = c.viewless[id] + c.period
		if viewless[id] > c.EraseUnusedAfter {
			erased[id] = true
		}
		return erased[id]
	}
	c.Tokens.Forget(func(who identity.Identity, hash string) bool { return !saved[hash] && isDue(who.ID) })
	c.Replayer.Forget(isDue)
	c.viewless = viewless
	c.count(&c.counts.Identities, len(erased))
}
