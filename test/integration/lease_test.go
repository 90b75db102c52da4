package integration

import (
	"bytes"
	"fmt"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	leaseName = "till"
	// longTerm keeps a Lease from expiring in a test that is not about that.
	longTerm = 600
)

func isLocalVersion(version string) bool {
	n, _ := strconv.ParseUint(version, 10, 64)
	return n >= 5e18
}

func startWithLeases(t *testing.T) *fixture {
	t.Helper()
	return start(t, "--local-leases=other/one", "--local-leases=*/til?")
}

func (f *fixture) leases() string {
	return "/apis/coordination.k8s.io/v1/namespaces/" + f.ns + "/leases"
}
func (f *fixture) lease() string { return f.leases() + "/" + leaseName }

// addCandidate returns the token of a new account that may use the namespace's Leases, with these verbs or with all.
func (f *fixture) addCandidate(name string, verbs ...string) env.Credential {
	f.t.Helper()
	if verbs == nil {
		verbs = []string{"*"}
	}
	token := f.addAccount(name)
	f.create(f.rbac("roles"), &rbacv1.Role{ObjectMeta: named(name), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{coordinationv1.GroupName}, Resources: []string{"leases"}, Verbs: append(verbs, "list")},
	}})
	f.create(f.rbac("rolebindings"), &rbacv1.RoleBinding{
		ObjectMeta: named(name), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Name: name, Namespace: f.ns}},
	})
	f.directAs(token).await(f.leases(), http.StatusOK)
	return token
}

func newLease(name string, seconds int32) *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: named(name), Spec: coordinationv1.LeaseSpec{LeaseDurationSeconds: &seconds}}
}

func heldBy(l *coordinationv1.Lease, holder string) *coordinationv1.Lease {
	l = l.DeepCopy()
	l.Spec.HolderIdentity, l.Spec.RenewTime = &holder, new(metav1.NowMicro())
	return l
}

func leaseOf(r *response) *coordinationv1.Lease {
	r.t.Helper()
	if r.code != http.StatusCreated {
		r.want(http.StatusOK)
	}
	var l coordinationv1.Lease
	r.into(&l)
	return &l
}

func (r *response) wantHolder(holder string) *response {
	r.t.Helper()
	return r.want(http.StatusOK).wantField(holder, "spec", "holderIdentity")
}

func (f *fixture) upstreamLease() *coordinationv1.Lease { return leaseOf(f.direct.get(f.lease())) }

func (f *fixture) wantUpstreamHolder(holder string) {
	f.t.Helper()
	f.direct.get(f.lease()).wantHolder(holder)
}

// claim renews, takes or releases that version of a Lease, in the encoding that the client accepts.
func (f *fixture) claim(c client, l *coordinationv1.Lease, holder string) *response {
	f.t.Helper()
	mediaType := c.header.Get("Accept")
	codec, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
	var body bytes.Buffer
	check(f.t, scheme.Codecs.EncoderForVersion(codec.Serializer, coordinationv1.SchemeGroupVersion).Encode(heldBy(l, holder), &body))
	return c.with("Content-Type", mediaType).do(http.MethodPut, f.leases()+"/"+l.Name, body.Bytes())
}

// lead makes a Lease with a term of so many seconds, and renews it through Holdfast as the holder a.
func (f *fixture) lead(c client, seconds int32) *coordinationv1.Lease {
	f.t.Helper()
	f.create(f.leases(), newLease(leaseName, seconds))
	return leaseOf(f.claim(c, leaseOf(c.warm(f.lease())), "a"))
}

// startLeading returns a client that leads as a, and the version that it has.
func startLeading(t *testing.T) (*fixture, client, *coordinationv1.Lease) {
	t.Helper()
	f := startWithLeases(t)
	c := f.as(f.addCandidate("leader"))
	return f, c, f.lead(c, longTerm)
}

// awaitCommit waits for the writes that may not lag. settle would also wait for upstream, after a write lost in a cut.
func (f *fixture) awaitCommit() {
	f.t.Helper()
	eventually(f.t, func() error { return equal("the pending writes", f.status().Cache.PendingWrites, 0) })
}

func (f *fixture) crash() {
	f.t.Helper()
	f.awaitCommit()
	f.holdfast.Kill()
	f.boot()
}

func (f *fixture) awaitLeases(state string, count float64) {
	f.t.Helper()
	eventually(f.t, func() error {
		got, err := f.holdfast.Metric("holdfast_local_leases", `state="`+state+`"`)
		if err != nil {
			return err
		}
		return equal("the Leases that are "+state, got, count)
	})
}

func TestLeaseOfflineIsACompareAndSwap(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, encoding string) {
		f := startWithLeases(t)
		c := f.as(f.addCandidate("leader")).accepting(encoding)
		before := f.lead(c, longTerm)
		f.cut()

		wantEqual(t, "the Lease at the cut", leaseOf(c.cached(f.lease())), before)
		events := c.watch(watching(byName(f.leases(), leaseName), before.ResourceVersion))
		renewed := leaseOf(f.claim(c, before, "a"))
		f.claim(c, before, "b").wantStatus(http.StatusConflict, "has been modified")
		released := leaseOf(f.claim(c, renewed, ""))
		taken := leaseOf(f.claim(c, released, "b"))
		f.claim(c, renewed, "a").wantStatus(http.StatusConflict)
		for _, l := range []*coordinationv1.Lease{renewed, released, taken} {
			wantEqual(t, "the event's version", events.want(watch.Modified, leaseName).Object.GetResourceVersion(), l.ResourceVersion)
		}
		wantEqual(t, "the UID", taken.UID, before.UID)

		for _, accept := range []string{asJSON, asProtobuf} {
			reader := c.accepting(accept)
			wantEqual(t, "the Lease", leaseOf(reader.get(f.lease())), taken)
			wantEqual(t, "the listed version", reader.get(byName(f.leases(), leaseName)).items()[0].GetResourceVersion(), taken.ResourceVersion)
			initial, _ := reader.watch(streamed(byName(f.leases(), leaseName))).initial()
			wantEqual(t, "the streamed objects", len(initial), 1)
			for _, object := range initial {
				wantEqual(t, "the streamed version", object.GetResourceVersion(), taken.ResourceVersion)
			}
		}
		c.watch(watching(byName(f.leases(), leaseName), taken.ResourceVersion)).wantHeld()
		c.get(watching(byName(f.leases(), leaseName), renewed.ResourceVersion)).wantStatus(http.StatusGone)
		c.post(f.leases(), heldBy(newLease(leaseName, 15), "c")).wantStatus(http.StatusConflict, "already exists")
		c.patch(f.lease(), `{"spec":{"holderIdentity":"c"}}`).wantRefused("not patched or deleted")
		c.delete(f.lease()).wantRefused("not patched or deleted")
		c.send(http.MethodPut, f.lease()+"?dryRun=All", heldBy(taken, "c")).wantRefused()
		f.claim(c.with("Impersonate-User", "someone"), taken, "c").wantRefused("impersonated")
		c.do(http.MethodPut, f.lease(), []byte("{")).wantRefused("not a Lease")

		var winners atomic.Int32
		var rivals sync.WaitGroup
		for i := range 16 {
			body := marshal(t, heldBy(taken, fmt.Sprint("rival-", i)))
			rivals.Go(func() {
				r, err := c.try(http.MethodPut, f.lease(), body)
				if err == nil && r.code == http.StatusOK {
					winners.Add(1)
				} else if err != nil || r.code != http.StatusConflict {
					t.Errorf("want a 200 or a 409, got %v and %v", r, err)
				}
			})
		}
		rivals.Wait()
		wantEqual(t, "the winners of one version", winners.Load(), int32(1))
		f.wantUpstreamHolder("a")
	})
}

func TestLeaseOfflineRefusesWhatUpstreamRefuses(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	f.cut()
	c.cached(f.lease())
	for name, spoil := range map[string]func(*coordinationv1.Lease){
		"another UID":          func(l *coordinationv1.Lease) { l.UID = "other" },
		"another name":         func(l *coordinationv1.Lease) { l.Name = "other" },
		"another namespace":    func(l *coordinationv1.Lease) { l.Namespace = "other" },
		"no version":           func(l *coordinationv1.Lease) { l.ResourceVersion = "" },
		"an old version":       func(l *coordinationv1.Lease) { l.ResourceVersion = "1" },
		"no duration":          func(l *coordinationv1.Lease) { l.Spec.LeaseDurationSeconds = new(int32(0)) },
		"negative transitions": func(l *coordinationv1.Lease) { l.Spec.LeaseTransitions = new(int32(-1)) },
		"a bad label":          func(l *coordinationv1.Lease) { l.Labels = map[string]string{"a b": "c"} },
		"a deletion time":      func(l *coordinationv1.Lease) { l.DeletionTimestamp = new(metav1.Now()) },
	} {
		bad := heldBy(l, "a")
		spoil(bad)
		want := f.direct.send(http.MethodPut, f.lease(), bad).code
		wantEqual(t, "the status for "+name, c.send(http.MethodPut, f.lease(), bad).code, want)
	}
	wantEqual(t, "the Lease", leaseOf(c.get(f.lease())), l)
}

func TestLeaseGivesNoCallerARight(t *testing.T) {
	t.Parallel()
	f, leader, l := startLeading(t)
	sibling := f.as(f.token("leader"))
	rival, reader := f.as(f.addCandidate("rival")), f.as(f.addCandidate("reader", "get"))
	revoked, idle := f.as(f.addCandidate("revoked")), f.as(f.addCandidate("idle"))
	stranger, unseen := f.as(f.addAccount("stranger")), f.as(f.addCandidate("unseen"))
	unseen.whoAmI()
	stranger.get(f.lease()).wantLive(http.StatusForbidden)
	for _, c := range []client{sibling, rival, reader, revoked, idle} {
		c.warm(f.lease())
	}
	l = leaseOf(f.claim(revoked, l, "a"))
	f.awaitQuietLink()
	for _, account := range []string{"revoked", "idle"} {
		f.direct.delete(f.rbac("rolebindings/" + account)).want(http.StatusOK)
		f.directAs(f.token(account)).await(f.lease(), http.StatusForbidden)
	}
	f.claim(revoked, l, "a").wantLive(http.StatusForbidden)
	idle.get(f.lease()).wantLive(http.StatusForbidden)
	f.awaitQuietLink()
	f.cut()
	f.crash()

	l = leaseOf(reader.get(f.lease()))
	for _, c := range []client{reader, revoked, idle, stranger, unseen} {
		f.claim(c, l, "a").wantRefused("not known to be allowed")
		c.post(f.leases(), newLease(leaseName, 15)).wantRefused()
	}
	stranger.get(f.lease()).want(http.StatusForbidden)
	idle.get(f.lease()).want(http.StatusForbidden)
	unseen.get(f.lease()).wantRefused()
	unseen.get(watching(byName(f.leases(), leaseName), "")).wantRefused()
	f.claim(f.as(env.Credential{}), l, "a").wantRefused()
	for _, c := range []client{leader, sibling, rival} {
		l = leaseOf(f.claim(c, l, "a"))
	}

	// The handover is the caller's own write.
	f.reconnect()
	f.claim(reader, l, "a").wantLive(http.StatusForbidden)
	f.claim(rival, l, "a").wantLive(http.StatusOK)
}

func TestLeaseOfAnotherMachineIsNeverTaken(t *testing.T) {
	t.Parallel()
	const elsewhere = "did not come through this Holdfast"
	type history struct {
		seconds int32
		why     string
		then    func(f *fixture, c client, l *coordinationv1.Lease)
	}
	takeRemotely := func(f *fixture, holder string) { f.claim(f.direct, f.upstreamLease(), holder).want(http.StatusOK) }
	inParallel(t, map[string]history{
		"seen in a GET": {longTerm, elsewhere, func(f *fixture, c client, _ *coordinationv1.Lease) {
			takeRemotely(f, "remote")
			c.warm(f.lease())
		}},
		"seen in a list": {longTerm, elsewhere, func(f *fixture, c client, _ *coordinationv1.Lease) {
			takeRemotely(f, "remote")
			c.warm(f.leases())
		}},
		"seen in a watch": {longTerm, elsewhere, func(f *fixture, c client, l *coordinationv1.Lease) {
			events := c.watch(watching(f.leases(), l.ResourceVersion))
			takeRemotely(f, "remote")
			events.want(watch.Modified, leaseName)
		}},
		"seen in a 409": {longTerm, elsewhere, func(f *fixture, c client, l *coordinationv1.Lease) {
			takeRemotely(f, "remote")
			f.claim(c, l, "a").want(http.StatusConflict)
		}},
		"under the same holder name": {longTerm, elsewhere, func(f *fixture, c client, _ *coordinationv1.Lease) {
			takeRemotely(f, "a")
			c.warm(f.lease())
		}},
		"only labelled here": {longTerm, elsewhere, func(f *fixture, c client, _ *coordinationv1.Lease) {
			takeRemotely(f, "remote")
			l := leaseOf(c.warm(f.lease()))
			l.Labels = map[string]string{"a": "b"}
			c.send(http.MethodPut, f.lease(), l).wantLive(http.StatusOK)
			c.patch(f.lease(), `{"metadata":{"labels":{"a":"c"}}}`).wantLive(http.StatusOK)
		}},
		"released": {longTerm, "released", func(f *fixture, c client, l *coordinationv1.Lease) {
			f.claim(c, l, "").wantLive(http.StatusOK)
		}},
		"deleted": {longTerm, "deleted", func(f *fixture, c client, _ *coordinationv1.Lease) {
			f.direct.delete(f.lease()).want(http.StatusOK)
			c.get(f.lease()).wantLive(http.StatusNotFound)
		}},
		"no longer renewed": {2, "expired while the link was up", func(f *fixture, _ client, _ *coordinationv1.Lease) {
			f.awaitLeases("ineligible", 1)
		}},
	}, func(t *testing.T, h history) {
		f := startWithLeases(t)
		l := f.lead(f.operator, h.seconds)
		f.awaitCommit()
		h.then(f, f.operator, l)
		f.cut()
		f.claim(f.operator, l, "b").wantRefused(h.why)
		f.crash()
		if r := f.operator.get(f.lease()); r.code == http.StatusOK {
			l = leaseOf(r)
		}
		f.claim(f.operator, l, "b").wantRefused()
	})
}

func TestLeaseThatIsNotDeclaredStaysUpstreams(t *testing.T) {
	t.Parallel()
	f := startWithLeases(t)
	// The first has no pattern. The second has one, but is a node's.
	paths := map[string]string{f.leases(): "printer", "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases": leaseName}
	renewals := map[string]*coordinationv1.Lease{}
	for path, name := range paths {
		f.direct.delete(path + "/" + name)
		created := leaseOf(f.operator.post(path, heldBy(newLease(name, longTerm), "a")))
		renewals[path+"/"+name] = leaseOf(f.operator.send(http.MethodPut, path+"/"+name, heldBy(created, "a")))
	}
	f.cut()
	for path, l := range renewals {
		f.operator.send(http.MethodPut, path, heldBy(l, "a")).wantRefused("only the API server")
	}
}

// Nothing is asked of Holdfast between the cut and the end of the term, so it has had no reason to notice the cut.
func TestLeaseOutlastsItsTermBehindAnUnnoticedCut(t *testing.T) {
	t.Parallel()
	f := startWithLeases(t)
	l := f.lead(f.operator, longTerm)
	l.Spec.LeaseDurationSeconds = new(int32(3))
	l = leaseOf(f.claim(f.operator, l, "a"))
	f.link.Drop()
	time.Sleep(4 * time.Second)
	f.claim(f.operator, l, "b").wantHolder("b")
}

func TestLeaseSurvivesACrashAndNoVersionRepeats(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	stale := []*coordinationv1.Lease{l}
	renew := func(holder string) {
		last := l
		l = leaseOf(f.claim(c, l, holder))
		if number(t, l.ResourceVersion) <= number(t, last.ResourceVersion) {
			t.Fatalf("version %s follows %s", l.ResourceVersion, last.ResourceVersion)
		}
		stale = append(stale, l)
	}
	reread := func(holder string) {
		l = leaseOf(c.get(f.lease()).wantHolder(holder))
		for _, old := range stale {
			f.claim(c, old, holder).wantStatus(http.StatusConflict)
		}
	}
	renew("a")
	f.cut()
	f.crash()
	reread("a")
	// The crash has lost a's last renewals, so a rival that trusts its clock would take it for dead.
	f.claim(c, l, "b").wantStatus(http.StatusConflict, "term has not run out")
	renew("a")
	renew("b")
	renew("b")
	// A new holder is on disk before it is told.
	f.holdfast.Kill()
	f.boot()
	reread("b")
	renew("b")
	f.crash()

	f.reconnect()
	reread("b")
	f.claim(c, l, "b").wantLive(http.StatusOK)
	f.wantUpstreamHolder("b")
}

func TestLeaseRenewalsAreNotCommitted(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	written := func() float64 {
		f.awaitCommit()
		bytes, err := f.holdfast.Metric("holdfast_cache_written_bytes_total")
		check(t, err)
		return bytes
	}
	for _, change := range []func(){f.awaitQuietLink, f.cut} {
		change()
		l = leaseOf(f.claim(c, l, "a"))
		c.get(f.lease())
		// The start of an outage is itself written, by goroutines that may run after the first renewals.
		eventually(t, func() error {
			before := written()
			for range 10 {
				l = leaseOf(f.claim(c, l, "a"))
				c.get(f.lease()).wantHolder("a")
				// Commits gather for less than this.
				time.Sleep(300 * time.Millisecond)
			}
			return equal("the bytes written", written(), before)
		})
	}
}

func TestLeaseHandoverAfterALocalTakeover(t *testing.T) {
	t.Parallel()
	inParallel(t, encodings, func(t *testing.T, encoding string) {
		f := startWithLeases(t)
		c := f.as(f.addCandidate("leader")).accepting(encoding)
		before := f.lead(c, longTerm)
		f.create(f.leases(), newLease("printer", longTerm))
		listed := c.warm(f.leases()).rv()
		f.cut()

		wide := c.watch(watching(f.leases(), listed))
		taken := leaseOf(f.claim(c, before, "b"))
		wantEqual(t, "the version in a wider watch", wide.want(watch.Modified, leaseName).Object.GetResourceVersion(), taken.ResourceVersion)
		wantEqual(t, "the version in a wider list", c.get(f.leases()).wantNames("printer", leaseName).items()[1].GetResourceVersion(), taken.ResourceVersion)
		c.accepting(asTable).get(f.leases()).wantRefused("get the Lease by its name")
		f.direct.patch(f.lease(), `{"metadata":{"labels":{"added":"upstream"}}}`).want(http.StatusOK)
		f.reconnect()
		wide.wantEnd(patience)

		// Upstream still names a, who must neither see that nor act on it.
		c.get(f.lease()).wantHolder("b")
		list := c.get(f.leases())
		wantEqual(t, "the listed version", list.items()[1].GetResourceVersion(), taken.ResourceVersion)
		f.claim(c, before, "a").wantStatus(http.StatusConflict)
		f.claim(c, f.upstreamLease(), "a").wantStatus(http.StatusConflict)
		c.patch(f.lease(), `{"spec":{"holderIdentity":"a"}}`).wantStatus(http.StatusConflict)
		c.get(watching(f.leases(), taken.ResourceVersion)).wantStatus(http.StatusGone)
		events := c.watch(watching(f.leases(), list.rv()))
		wantEqual(t, "the watched version", events.want(watch.Modified, leaseName).Object.GetResourceVersion(), taken.ResourceVersion)
		// Impersonated requests and dry runs are upstream's alone.
		f.operator.with("Impersonate-User", "admin").with("Impersonate-Group", "system:masters").get(f.lease()).wantHolder("a")
		c.send(http.MethodPut, f.lease()+"?dryRun=All", heldBy(taken, "b")).wantStatus(http.StatusConflict)
		f.wantUpstreamHolder("a")

		// This version is new to Holdfast.
		f.direct.patch(f.lease(), `{"metadata":{"annotations":{"added":"late"}}}`).want(http.StatusOK)
		after := leaseOf(f.claim(c, taken, "b").wantHolder("b").wantField("upstream", "metadata", "labels", "added").wantField("late", "metadata", "annotations", "added"))
		wantEqual(t, "the version", after.ResourceVersion, f.upstreamLease().ResourceVersion)
		if e := events.next(); !e.isGone() && e.Object.GetResourceVersion() != after.ResourceVersion {
			t.Fatalf("want a 410 or upstream's version, got %v", e)
		}
		f.claim(c, taken, "b").wantStatus(http.StatusConflict)
		f.claim(c, after, "b").wantLive(http.StatusOK)
	})
}

func TestLeaseViewsStayTrueToUpstream(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	c.warm(f.leases())
	f.cut()
	local := leaseOf(f.claim(c, l, "b"))
	f.reconnect()
	c.get(f.lease()).wantHolder("b")
	c.warm(f.leases())
	f.cut()
	f.holdfast.Args = append(f.holdfast.Args[:5:5], "--local-leases=")
	f.restart()
	wantEqual(t, "the stored Lease", leaseOf(c.cached(f.lease())), l)
	wantEqual(t, "the listed version", c.cached(f.leases()).items()[0].GetResourceVersion(), l.ResourceVersion)
	f.claim(c, local, "b").wantRefused()
	f.reconnect()
	c.get(watching(f.leases(), local.ResourceVersion)).wantStatus(http.StatusGone)
	f.claim(c, l, "a").wantStatus(http.StatusConflict, "term has not run out")
}

func TestLeaseHandoverGivesWayToUpstream(t *testing.T) {
	t.Parallel()
	recreate := func(f *fixture, holder string) {
		f.direct.delete(f.lease()).want(http.StatusOK)
		f.create(f.leases(), heldBy(newLease(leaseName, longTerm), holder))
	}
	type change struct {
		make   func(*fixture)
		holder string
	}
	inParallel(t, map[string]change{
		"taken":                     {func(f *fixture) { f.claim(f.direct, f.upstreamLease(), "remote").want(http.StatusOK) }, "remote"},
		"taken and released":        {func(f *fixture) { f.claim(f.direct, f.upstreamLease(), "").want(http.StatusOK) }, ""},
		"recreated with its holder": {func(f *fixture) { recreate(f, "a") }, "a"},
	}, func(t *testing.T, upstream change) {
		f := startWithLeases(t)
		c := f.operator
		l := f.lead(c, longTerm)
		f.cut()
		l = leaseOf(f.claim(c, l, "b"))
		upstream.make(f)
		f.reconnect()
		f.claim(c, l, "b").wantStatus(http.StatusConflict)
		l = leaseOf(c.warm(f.lease()).wantHolder(upstream.holder))
		// b takes a while to give up.
		f.claim(c, l, "a").wantStatus(http.StatusConflict, "term has not run out")
		f.wantUpstreamHolder(upstream.holder)
		f.cut()
		f.claim(c, l, "b").wantRefused("did not come through this Holdfast")
	})
}

func TestLeaseDeletedUpstreamIsCreatedByItsLocalHolder(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	f.cut()
	l = leaseOf(f.claim(c, l, "b"))
	f.direct.delete(f.lease()).want(http.StatusOK)
	f.reconnect()
	// Without a UID, upstream would take an update for a create.
	l.UID = ""
	f.claim(c, l, "b").wantStatus(http.StatusConflict)
	c.get(f.lease()).wantLive(http.StatusNotFound)
	c.post(f.leases(), heldBy(newLease(leaseName, longTerm), "a")).wantRefused("term has not run out")
	l = leaseOf(c.post(f.leases(), heldBy(newLease(leaseName, longTerm), "b")))
	f.cut()
	f.claim(c, l, "b").wantHolder("b")
}

func TestLeaseWriteThatArrivedUnansweredIsStillOurs(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	f.awaitQuietLink()
	f.link.Delay(2 * time.Second)
	var cutter sync.WaitGroup
	cutter.Go(func() {
		if err := env.Poll(patience, func() error {
			r, err := f.direct.try(http.MethodGet, f.lease(), nil)
			return equal("that upstream has the write", err == nil && r.contains(`"holderIdentity":"b"`), true)
		}); err != nil {
			t.Error(err)
		}
		f.cut()
	})
	l = leaseOf(f.claim(c, l, "b"))
	cutter.Wait()
	wantEqual(t, "that Holdfast answered", isLocalVersion(l.ResourceVersion), true)
	f.claim(c, l, "c").wantHolder("c")
	f.crash()
	l = leaseOf(c.get(f.lease()))
	f.link.Delay(0)
	f.reconnect()
	f.claim(c, l, "c").wantLive(http.StatusOK)
	f.wantUpstreamHolder("c")
}

func TestLeaseInStatusAndPurge(t *testing.T) {
	t.Parallel()
	f, c, l := startLeading(t)
	wantWords(t, f.ask("status").stdout, f.ns+`/till eligible: held by "a"`)
	f.cut()
	l = leaseOf(f.claim(c, l, "secret\x1bholder"))
	wantWords(t, f.ask("status").stdout, f.ns+`/till local: held by "secret\x1bholder"`)
	f.awaitLeases("local", 1)
	for _, page := range []string{"/v1/status", "/metrics"} {
		body, err := f.holdfast.Admin(page)
		check(t, err)
		wantEqual(t, "that "+page+" has a name", bytes.Contains(body, []byte("/till")) || bytes.Contains(body, []byte("secret")), false)
	}
	f.ask("cache purge --force --resource secrets").wantSuccess(t)
	l = leaseOf(f.claim(c, l, "a"))
	f.ask("cache purge --force --resource leases").wantSuccess(t)
	f.claim(c, l, "a").wantRefused()
	f.crash()
	c.get(f.lease()).wantRefused()
	f.awaitLeases("local", 0)
}

func TestLeaseInCheck(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent()
	var l *coordinationv1.Lease
	agent.startContainer(func() {
		agent.get(f.lease()).wantLive(http.StatusNotFound)
		l = leaseOf(agent.post(f.leases(), heldBy(newLease(leaseName, longTerm), "a")))
		l = leaseOf(f.claim(agent.client, l, "a"))
	})
	setting := "--local-leases=" + f.ns + "/" + leaseName
	f.wantCheck(warnings, "set "+setting+";", "made a real write at its last start (POST "+f.leases())

	f.holdfast.Args = append(f.holdfast.Args, setting)
	f.restart()
	f.claim(agent.client, l, "a").wantLive(http.StatusOK)
	f.wantCheck(clean)
	f.claim(f.direct, f.upstreamLease(), "remote").want(http.StatusOK)
	agent.warm(f.lease())
	wantWords(t, f.ask("check").stdout, "is declared local but would fail offline, since its last renewal did not come through")
}

func TestLeaseSettingIsChecked(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	serve := func(args ...string) outcome {
		return f.runHoldfast(append(f.holdfast.CommandLine(), args...)...)
	}
	serve("--local-leases=kube-node-lease/*").wantOneLineError(t, "--local-leases", `"kube-node-lease/*"`, "node is alive")
	serve("--local-leases=a/b", "--local-leases=till").wantOneLineError(t, `"till" is not NAMESPACE/NAME`)
	serve("--config", f.writeFile("bad.yaml", configHeader+"localLeases: ['shop/[a']\n")).wantOneLineError(t, "localLeases", `"shop/[a"`)

	f.holdfast.Args = append(f.holdfast.Args, "--config", f.writeFile("good.yaml", configHeader+"localLeases: ['a/b, "+f.ns+"/* ']\n"))
	l := f.boot().lead(f.operator, longTerm)
	f.cut()
	f.claim(f.operator, l, "a").wantHolder("a")

	f.holdfast.Args = append(f.holdfast.Args, "--never-store=leases.coordination.k8s.io")
	f.restart()
	f.operator.get(f.lease()).wantRefused("never to store")
	wantWords(t, f.holdfast.Log(), "no Lease is local")
}

// Not parallel: it starts a cluster.
func TestLeaseByCachePolicyUntilTheClusterIsRebuilt(t *testing.T) {
	const policy = "/apis/holdfast.io/v1alpha1/cachepolicies/tills"
	f := startAlone(t)
	adminConfig := filepath.Join(f.dir, "admin.conf")
	check(t, f.cluster.WriteKubeconfig(adminConfig, f.cluster.Admin))
	f.kubectl(adminConfig, "apply --validate=false -k ../../config/cachepolicy").wantSuccess(t)
	eventually(t, func() error {
		body := `{"apiVersion":"holdfast.io/v1alpha1","kind":"CachePolicy","metadata":{"name":"tills"},"spec":{}}`
		return f.direct.do(http.MethodPost, strings.TrimSuffix(policy, "/tills"), []byte(body)).hasCode(http.StatusCreated)
	})
	f.restart()
	declare := func(list string) *response { return f.direct.patch(policy, `{"spec":{"localLeases":`+list+`}}`) }
	declare(`["kube-node-lease/*"]`).wantStatus(http.StatusUnprocessableEntity, "node is alive")
	declare(`["till"]`).wantStatus(http.StatusUnprocessableEntity, `"till"`)
	declare(`["shop/[a"]`).wantStatus(http.StatusUnprocessableEntity, `"shop/[a"`)
	declare(`["test-*/[s-u]ill"]`).want(http.StatusOK)
	f.awaitCount(cachePolicy, "localLeases", 1)
	f.lead(f.operator, longTerm)
	f.cut()
	f.crash()
	l := leaseOf(f.claim(f.operator, leaseOf(f.operator.get(f.lease())), "a"))
	f.reconnect()
	l = leaseOf(f.claim(f.operator, l, "a"))

	declare(`[]`).want(http.StatusOK)
	f.awaitPage(cachePolicy, `"localLeases": 0`)
	f.cut()
	f.claim(f.operator, l, "a").wantRefused("only the API server")
	f.reconnect()

	f.holdfast.Args = append(f.holdfast.Args, "--local-leases=*/*")
	f.restart()
	l = leaseOf(f.claim(f.operator, l, "a"))
	rebuilt, err := f.cluster.AddAPIServer("--etcd-prefix=/rebuilt")
	check(t, err)
	f.awaitLeases("eligible", 1)
	f.link.Redirect(rebuilt.Addr)
	f.operator.awaitLive(f.path("secrets"))
	wantWords(t, f.holdfast.Log(), "another cluster")
	f.cut()
	f.claim(f.operator, l, "a").wantRefused()
	f.crash()
	f.awaitLeases("eligible", 0)
}
