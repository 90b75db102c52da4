package gc

import (
	"maps"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// tokenOwner is the pod that a token was issued for.
type tokenOwner struct {
	// requester is the identity that asked for the token, which is normally kubelet's.
	requester string
	// podUID is empty for a token that is bound to no pod.
	podUID string
	// user is the name of the token's service account as a user.
	user string
}

func ownerOf(requester string, key replay.TokenKey) tokenOwner {
	return tokenOwner{requester, key.PodUID, identity.ServiceAccountUser(key.Namespace, key.ServiceAccount)}
}

// savedTokens returns the owner of each token in a saved TokenRequest answer, by the token's hash.
func (c *Controller) savedTokens() map[string]tokenOwner {
	saved := map[string]tokenOwner{}
	// This only visits the tokens. It erases none.
	c.Replayer.Tokens.Erase(func(id string, token replay.TokenInfo) bool {
		saved[token.Hash] = ownerOf(id, token.Key)
		return false
	})
	return saved
}

// eraseTokens erases the saved TokenRequest answers of deleted pods, and stops their tokens from counting offline.
func (c *Controller) eraseTokens(u usage) {
	maps.Copy(c.owners, c.savedTokens())
	deleted := c.deletedPods(u)
	now := c.LastContact()
	erased := c.Replayer.Tokens.Erase(func(id string, token replay.TokenInfo) bool {
		if token.Key.PodUID == "" {
			// A token that is bound to no pod goes when it expires, unless a start would ask for it again.
			return !token.Expires.IsZero() && token.Expires.Before(now) && !u.reads.IncludesIdentity(id)
		}
		return deleted[ownerOf(id, token.Key)]
	})
	c.revokeTokens(deleted)
	c.count(&c.counts.Tokens, erased)
}

// deletedPods returns the owners of tokens whose pod is gone. A token can be recorded just ahead of its pod, so a pod
// counts as deleted only if two passes in a row miss it.
func (c *Controller) deletedPods(u usage) map[tokenOwner]bool {
	missing, deleted := map[tokenOwner]bool{}, map[tokenOwner]bool{}
	for _, owner := range c.owners {
		if owner.podUID == "" || !u.provesAbsent(owner.requester, owner.podUID) {
			continue
		}
		missing[owner] = true
		if c.missingPods[owner] {
			deleted[owner] = true
		}
	}
	c.missingPods = missing
	return deleted
}

// revokeTokens stops every token of the deleted pods from counting offline, including those that kubelet has replaced.
//
// The disk does not say which pod a replaced token was for. So a token whose owner this process has not seen goes with
// any deleted pod of its service account. If that token is still good, it counts again from its next use online.
func (c *Controller) revokeTokens(deleted map[tokenOwner]bool) {
	users := map[string]bool{}
	for owner := range deleted {
		users[owner.user] = true
	}
	counting := map[string]tokenOwner{}
	c.Tokens.Forget(func(who identity.Identity, hash string) bool {
		owner, known := c.owners[hash]
		if !known {
			return users[who.Name]
		}
		if !deleted[owner] {
			counting[hash] = owner
		}
		return deleted[owner]
	})
	c.owners = counting
}

// eraseIdentities forgets the identities that have had no view for EraseUnusedAfter. A token that is still saved for a
// pod goes on counting, since kubelet would hand it to that pod after an offline reboot.
func (c *Controller) eraseIdentities(u usage) {
	hasView, saved := map[string]bool{}, c.savedTokens()
	for _, e := range c.Cache.Entries() {
		hasView[e.Key.Identity] = true
	}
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
	c.Tokens.Forget(func(who identity.Identity, hash string) bool {
		_, isSaved := saved[hash]
		return !isSaved && isDue(who.ID)
	})
	c.Replayer.Forget(isDue)
	c.viewless = viewless
	c.count(&c.counts.Identities, len(erased))
}
