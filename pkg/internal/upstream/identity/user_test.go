package identity

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
)

// withAccessKey reads a token of the form GROUP.KEY.ANYTHING. Every group has a user of the same name.
func withAccessKey(_ context.Context, token string) (authenticationv1.UserInfo, error) {
	parts := strings.Split(token, ".")
	extra := map[string]authenticationv1.ExtraValue{"accessKeyId": {parts[1]}}
	return authenticationv1.UserInfo{Username: "u", Groups: []string{parts[0]}, Extra: extra}, nil
}

// firstReleaseID is what the first release derived from the token a.key1.
const firstReleaseID = "user-43tXrZ8ijHFlOwf_oDdNFQjX5Z8"

// startUpgraded returns tokens that start from the row which the first release stored for a.key1.old.
func startUpgraded(t *testing.T, dir string, review reviewerFunc) *tokenNode {
	n := startTokens(t, dir, review)
	n.table.Put(Hash("a.key1.old"), tokenRow{Identity: Identity{ID: firstReleaseID, Name: "u"}, Sequence: 1})
	n.stop()
	return startTokens(t, dir, review)
}

func TestACacheOfTheFirstReleasePassesToATokenWithTheSameExtras(t *testing.T) {
	dir := t.TempDir()
	n := startUpgraded(t, dir, withAccessKey)
	if other := n.online("b.key1.new"); other == firstReleaseID {
		t.Fatal("another user of the same name was given the cache")
	}
	n.online("a.key1.new")
	n.Forget(func(Identity, string) bool { return true })
	n.stop()
	if got := startTokens(t, dir, withAccessKey).online("a.key2.new"); got != firstReleaseID {
		t.Fatalf("after a renewal and a restart the ID is %s, want %s", got, firstReleaseID)
	}
}

func TestATokenOfTheFirstReleaseIsReviewedOnceMoreAndPassesItsCacheOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var online atomic.Bool
		var reviews atomic.Int32
		review := func(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
			reviews.Add(1)
			if !online.Load() {
				return authenticationv1.UserInfo{}, errors.New("offline")
			}
			return withAccessKey(ctx, token)
		}
		dir := t.TempDir()
		n := startUpgraded(t, dir, review)
		present := func(wantReviews int32) {
			t.Helper()
			for range 3 {
				if who, _ := n.Known(n.Caller(nil, bearer("a.key1.old"))); who.ID != firstReleaseID {
					t.Fatalf("the old token has the ID %q, want %s", who.ID, firstReleaseID)
				}
			}
			synctest.Wait()
			if got := reviews.Load(); got != wantReviews {
				t.Fatalf("there have been %d reviews, want %d", got, wantReviews)
			}
		}
		present(1)
		online.Store(true)
		time.Sleep(migrationRetry)
		present(2)
		n.stop()
		n = startTokens(t, dir, review)
		present(2)
		if got := n.online("a.key2.new"); got != firstReleaseID {
			t.Fatalf("after a renewal the ID is %s, want %s", got, firstReleaseID)
		}
	})
}
