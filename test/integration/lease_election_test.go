package integration

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"github.com/holdfast-edge/holdfast/test/env"
)

// The timings that client-go calls its defaults, and that kube-controller-manager and controller-runtime use.
const (
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// election runs client-go's electors through Holdfast, and keeps their terms and the history of their requests.
type election struct {
	*fixture
	history *leaseHistory
	// atHandover, if set, is called once, just before the next update that quotes a local version.
	atHandover atomic.Pointer[func()]

	mu sync.Mutex
	// leaders are those who lead now. log has +NAME for the start of each term, and -NAME for its end.
	leaders, log []string
	overlaps     int
}

func startElection(t *testing.T) *election {
	return &election{fixture: startWithLeases(t), history: &leaseHistory{began: time.Now()}}
}

// run starts a candidate, and returns the function that stops it. It releases the Lease only if told to.
func (e *election) run(name string, credential env.Credential, releases bool) (stop func()) {
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, e.ns, leaseName,
		resourcelock.ResourceLockConfig{Identity: name}, e.holdfast.Config(credential), renewDeadline)
	check(e.t, err)
	leaseLock := lock.(*resourcelock.LeaseLock)
	leaseLock.Client = recordedLeases{leaseLock.Client.Leases(e.ns), e.history, func(quoted string) {
		if isLocalVersion(quoted) {
			if hook := e.atHandover.Swap(nil); hook != nil {
				(*hook)()
			}
		}
	}}
	var running sync.WaitGroup
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: lock, LeaseDuration: leaseDuration, RenewDeadline: renewDeadline, RetryPeriod: retryPeriod, ReleaseOnCancel: releases,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(context.Context) { e.began(name) },
			OnStoppedLeading: func() { e.ended(name) },
		},
	})
	check(e.t, err)
	ctx, cancel := context.WithCancel(e.t.Context())
	running.Go(func() { elector.Run(ctx) })
	stop = func() {
		// A program stops its work before it gives up its Lease.
		e.ended(name)
		cancel()
		running.Wait()
	}
	e.t.Cleanup(stop)
	return stop
}

func (e *election) began(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.overlaps += len(e.leaders)
	e.leaders, e.log = append(e.leaders, name), append(e.log, "+"+name)
}

func (e *election) ended(name string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if i := slices.Index(e.leaders, name); i >= 0 {
		e.leaders, e.log = slices.Delete(e.leaders, i, i+1), append(e.log, "-"+name)
	}
}

func (e *election) terms() []string {
	e.mu.Lock()
	defer e.mu.Unlock()
	return slices.Clone(e.log)
}

func (e *election) awaitTerms(terms ...string) {
	e.t.Helper()
	eventually(e.t, func() error { return equal("the terms", e.terms(), terms) })
}

// awaitRenewal waits for a write that is made from now on, and is answered by Holdfast or by upstream.
func (e *election) awaitRenewal(local bool) {
	e.t.Helper()
	from := int64(time.Since(e.history.began))
	eventually(e.t, func() error {
		e.history.mu.Lock()
		defer e.history.mu.Unlock()
		for _, o := range e.history.ops {
			if op := o.Input.(leaseOp); o.Return > from && op.kind == leaseWritten && isLocalVersion(op.value.version) == local {
				return nil
			}
		}
		return fmt.Errorf("no renewal (local: %t); the terms are %v", local, e.terms())
	})
}

// finish expects exactly these terms, so that any loss of leadership fails the test.
func (e *election) finish(terms ...string) {
	e.t.Helper()
	wantEqual(e.t, "the terms", e.terms(), terms)
	check(e.t, e.history.check())
	e.mu.Lock()
	defer e.mu.Unlock()
	wantEqual(e.t, "how often two led at once", e.overlaps, 0)
	e.history.mu.Lock()
	defer e.history.mu.Unlock()
	e.t.Logf("%d operations are linearizable", len(e.history.ops))
}

func TestLeaseElectionThroughASilentCutAndAReboot(t *testing.T) {
	t.Parallel()
	e := startElection(t)
	first, second := e.addCandidate("first"), e.addCandidate("second")
	stopLeader := e.run("a", first, false)
	e.awaitTerms("+a")
	stopRival := e.run("b", second, false)
	e.awaitRenewal(false)
	e.awaitRenewal(false)

	e.link.Drop()
	// That is time for the leader to give up, and for the rival to take over, if either were going to.
	time.Sleep(leaseDuration + 3*retryPeriod)
	e.awaitRenewal(true)
	wantEqual(t, "the terms", e.terms(), []string{"+a"})

	killed := time.Now()
	e.holdfast.Kill()
	stopLeader()
	stopRival()
	e.history.add(killed, leaseOp{kind: leaseCrash})
	e.boot()
	// The link is still silent. This identity has never written the Lease.
	stopLeader = e.run("b-restarted", second, true)
	e.awaitTerms("+a", "-a", "+b-restarted")
	// Upstream still names this one as the holder.
	e.run("a", first, false)

	e.reconnect()
	e.awaitRenewal(false)
	e.wantUpstreamHolder("b-restarted")
	e.awaitRenewal(false)

	e.cut()
	e.awaitRenewal(true)
	stopLeader()
	e.awaitTerms("+a", "-a", "+b-restarted", "-b-restarted", "+a")
	e.reconnect()
	e.awaitRenewal(false)
	e.wantUpstreamHolder("a")
	e.finish("+a", "-a", "+b-restarted", "-b-restarted", "+a")
}

func TestLeaseElectionThroughTwentyFlaps(t *testing.T) {
	t.Parallel()
	e := startElection(t)
	account := e.addCandidate("till")
	e.run("a", account, false)
	e.awaitTerms("+a")
	e.run("b", account, false)
	const roundTrip = 200 * time.Millisecond
	e.link.Delay(roundTrip)

	cutHandovers := 0
	// duringHandover cuts the link while the first renewal since the reconnect is on its way there, or back.
	duringHandover := func(after time.Duration, cut func()) func() {
		return func() {
			done := make(chan struct{})
			e.atHandover.Store(new(func() { time.AfterFunc(after, func() { cut(); close(done) }) }))
			select {
			case <-done:
				cutHandovers++
			case <-time.After(renewDeadline):
				// A renewal has come between the reconnect and this call.
				if e.atHandover.Swap(nil) == nil {
					<-done
				}
				cut()
			}
		}
	}
	afterHandover := func(cut func()) func() { return func() { e.awaitRenewal(false); cut() } }
	flaps := []func(){
		afterHandover(e.cut), duringHandover(roundTrip*3/4, e.cut), e.cut, duringHandover(roundTrip/4, e.cut), afterHandover(e.link.Drop),
		duringHandover(roundTrip*3/4, e.cut), duringHandover(roundTrip*7/4, e.cut), e.cut, e.cut, duringHandover(roundTrip*3/4, e.link.Drop),
	}
	for flap := range 20 {
		flaps[flap%len(flaps)]()
		e.awaitRenewal(true)
		e.reconnect()
	}
	e.awaitRenewal(false)
	e.wantUpstreamHolder("a")
	e.finish("+a")
	if cutHandovers < 5 {
		t.Errorf("only %d of 10 handovers were cut", cutHandovers)
	}
}

// Electors write once in two seconds. These clients fight for the Lease, so that each flap meets requests in flight.
func TestLeaseIsLinearizableUnderContention(t *testing.T) {
	t.Parallel()
	e := startElection(t)
	api, err := kubernetes.NewForConfig(e.holdfast.Config(e.addCandidate("till")))
	check(t, err)
	leases := recordedLeases{api.CoordinationV1().Leases(e.ns), e.history, func(string) {}}
	_, err = leases.Create(t.Context(), heldBy(newLease(leaseName, longTerm), "first"), metav1.CreateOptions{})
	check(t, err)
	e.link.Delay(20 * time.Millisecond)
	ctx, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for i := range 4 {
		clients.Go(func() {
			repeat(ctx, time.Duration(30+10*i)*time.Millisecond, func() {
				if l, err := leases.Get(ctx, leaseName, metav1.GetOptions{}); err == nil {
					_, _ = leases.Update(ctx, heldBy(l, fmt.Sprint("client-", i)), metav1.UpdateOptions{})
				}
			})
		})
	}
	for flap := range 10 {
		// Every other flap comes before the handover has had its time.
		if flap%2 == 0 {
			e.awaitRenewal(false)
			e.awaitRenewal(false)
		}
		e.cut()
		e.awaitRenewal(true)
		e.reconnect()
	}
	e.awaitRenewal(false)
	stop()
	clients.Wait()
	e.finish()
}

func TestLeaseLeaderStepsDownForAnotherMachine(t *testing.T) {
	t.Parallel()
	e := startElection(t)
	e.run("a", e.addCandidate("till"), false)
	e.awaitTerms("+a")
	e.awaitRenewal(false)
	e.cut()
	e.awaitRenewal(true)
	// The declaration is false, and so there are two leaders.
	e.claim(e.direct, e.upstreamLease(), "remote").want(http.StatusOK)
	e.reconnect()
	e.awaitTerms("+a", "-a")
	e.wantUpstreamHolder("remote")
	e.history.mu.Lock()
	defer e.history.mu.Unlock()
	for _, o := range e.history.ops {
		if op := o.Input.(leaseOp); op.kind == leaseConflict && isLocalVersion(op.quoted) {
			return
		}
	}
	check(t, errors.New("the leader got no 409"))
}
