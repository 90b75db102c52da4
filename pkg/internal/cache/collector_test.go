package cache

import (
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func TestWhichListsConflictWithAClaim(t *testing.T) {
	for name, c := range map[string]struct {
		client Client
		query  request.Query
		stored bool
	}{
		"the same list":    {kubelet, inTier("x"), true},
		"another selector": {kubelet, inTier("y"), false},
		"a path within":    {kubelet, inNamespace("a"), false},
		"a name selector":  {kubelet, named("a/one"), true},
		"another form":     {kubelet, inTier("y").In(request.Metadata), true},
		"another product":  {Client{Identity: kubelet.Identity, UserAgent: "agent"}, inTier("y"), true},
		"another identity": {Client{Identity: "other", UserAgent: kubelet.UserAgent}, inTier("y"), true},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, Refuse)
			f.list(kubelet, inTier("x"), 10, one)
			f.restart()
			f.list(c.client, c.query, 10)
			if got := f.entryOf(c.client, c.query).Stored; got != c.stored {
				t.Errorf("stored is %v, want %v", got, c.stored)
			}
		})
	}
}

func TestAConflictIsCountedAndNamedOffline(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, inNamespace("a"), 10, one)
	narrower := inNamespace("a")
	narrower.Labels = "tier=x"
	f.list(kubelet, everything, 20, one, two)
	f.list(kubelet, narrower, 20)
	f.wantUnknown(kubelet, everything, inNamespace("a").String())
	f.wantServed(kubelet, narrower, 10, one)
	want := []status.Conflict{{Client: "kubelet", Resource: "configmaps", Count: 2, Active: true}}
	if got := f.Conflicts(); !slices.Equal(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTwoNamespacesNeverConflict(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, inNamespace("a"), 10, one)
	f.wantUnknown(kubelet, inNamespace("b"), "never stored")
	f.list(kubelet, inNamespace("b"), 20, two)
	f.watch(kubelet, inNamespace("b"), 20)
	f.restart()
	f.wantServed(kubelet, inNamespace("a"), 10, one)
	f.wantServed(kubelet, inNamespace("b"), 20, two)
	inB := inNamespace("b")
	inB.Labels = "tier=x"
	if f.list(kubelet, inB, 30) {
		t.Error("another selector on a claimed path was stored")
	}
}

func TestAWiderWatchTakesOverOnlyIfEveryClaimWithinItIsFree(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, inNamespace("a"), 10, one)
	f.list(kubelet, inNamespace("b"), 10, two)
	w := f.watch(kubelet, inNamespace("b"), 10)
	if f.watch(kubelet, inTier("x"), 10) != nil {
		t.Fatal("a watched claim was taken")
	}
	f.wantServed(kubelet, inNamespace("a"), 10, one)
	w.Close()
	f.watch(kubelet, inTier("x"), 20)
	f.list(kubelet, inTier("x"), 20, one)
	f.wantUnknown(kubelet, inNamespace("a"), "conflicts")
	f.wantUnknown(kubelet, inNamespace("b"), "conflicts")
}

func TestKubectlAndHelmKeepBothUnlessThePolicyNamesThem(t *testing.T) {
	policy := Policy{ListConflict: Refuse}
	for userAgent, want := range map[string]bool{"kubectl": true, "Helm": true, "kubelet": false} {
		if got := policy.keepsBoth(userAgent); got != want {
			t.Errorf("%s keeps both: got %v, want %v", userAgent, got, want)
		}
	}
	policy.Clients = []ClientPolicy{{Name: "helm", ListConflict: Refuse}}
	if policy.keepsBoth("Helm") {
		t.Error("the policy for helm has no effect")
	}
}

func TestNamespacesOfOneClientAreBounded(t *testing.T) {
	f := newFixture(t, Refuse)
	for i := range maxClaims + 1 {
		if w := f.watch(kubelet, inNamespace(strconv.Itoa(i)), 10); (w != nil) != (i < maxClaims) {
			t.Fatalf("namespace %d: recorded is %v", i, w != nil)
		}
	}
}

func TestAnUnwatchedClaimPassesToAWatcherAndItsViewGoesLast(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, inTier("x"), 10, one)
	w := f.watch(kubelet, inTier("x"), 10)
	if f.watch(kubelet, inTier("y"), 10) != nil {
		t.Fatal("a watched claim was taken")
	}
	w.Close()
	if f.watch(kubelet, inTier("y"), 10) == nil || !f.entryOf(kubelet, inTier("y")).Stale {
		t.Fatal("the newcomer's view is not being fetched")
	}
	f.restart()
	f.wantServed(kubelet, inTier("x"), 10, one)
	f.list(kubelet, inTier("y"), 20, two)
	f.wantServed(kubelet, inTier("y"), 20, two)
	f.wantUnknown(kubelet, inTier("x"), "conflicts")
}

func TestAClaimPassesAfterTenIdleMinutesOnline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, Refuse)
		f.list(kubelet, inTier("x"), 10, one)
		time.Sleep(24 * time.Hour)
		f.SetOnline(true)
		time.Sleep(10*time.Minute - time.Second)
		if f.list(kubelet, inTier("y"), 20, two) {
			t.Fatal("the claim passed early, or time offline counted")
		}
		time.Sleep(time.Second)
		f.list(kubelet, inTier("y"), 20, two)
		f.wantServed(kubelet, inTier("y"), 20, two)
	})
}

func TestAViewThatAnotherClientClaimsOutlivesAHandover(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, inTier("x"), 10, one)
	f.list(Client{Identity: kubelet.Identity, UserAgent: "agent"}, inTier("x"), 10, one)
	f.watch(kubelet, inTier("y"), 20)
	f.list(kubelet, inTier("y"), 20, two)
	f.wantServed(kubelet, inTier("x"), 10, one)
}

func TestClaimsAndConflictsAreBounded(t *testing.T) {
	f := newFixture(t, KeepBoth)
	for i := range maxKeptClaims + 1 {
		if stored := f.list(kubelet, inTier(strconv.Itoa(i)), 10); stored != (i < maxKeptClaims) {
			t.Fatalf("list %d: stored is %v", i, stored)
		}
	}
	for i := range maxClaimOwners + 2*maxConflicts {
		if w := f.watch(Client{Identity: "pod", UserAgent: strconv.Itoa(i)}, everything, 10); (w != nil) != (i < maxClaimOwners) {
			t.Fatalf("product %d: recorded is %v", i, w != nil)
		}
	}
	if got := len(f.Conflicts()); got != maxConflicts+1 {
		t.Errorf("%d conflicts are kept, want %d and one for the rest", got, maxConflicts)
	}
}
