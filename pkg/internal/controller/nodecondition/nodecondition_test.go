package nodecondition

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/condition"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

var (
	pullsAlways = check.Problem{Severity: check.Error, Code: check.ImagePull, Subject: "pod shop/till", Message: "it pulls"}
	evictable   = check.Problem{Severity: check.Warning, Code: check.Toleration, Subject: "pod shop/till", Message: "it is evicted"}
)

// fixture stands in for the node and for upstream, so that hours can pass. The integration tests have the real ones.
type fixture struct {
	*Controller
	t    *testing.T
	link controllertest.Link
	stop func()

	mu       sync.Mutex
	node     *corev1.Node
	findings check.Report
	changes  uint64
	history  []status.Outage
	// stuck is what the cache shows in place of node, if it is set.
	stuck               *corev1.Node
	unwatched, refusing bool
	calls               int
}

// run begins with a node that has published that it is ready.
func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, node: &corev1.Node{}, stop: func() {}}
		f.node.ResourceVersion = "1"
		f.link.Set(true)
		f.find()
		f.restart("v1")
		f.after(time.Minute, "True NoProblems", 1)
		test(f)
	})
}

func (f *fixture) restart(version string) {
	f.stop()
	f.Controller = New(Options{
		Node: f, Link: &f.link, Now: time.Now, Version: version, Log: slog.New(slog.DiscardHandler),
		Check:       func(context.Context) check.Report { return locked(f, &f.findings) },
		Fingerprint: func() uint64 { return locked(f, &f.changes) },
		Outages:     func() []status.Outage { return locked(f, &f.history) },
	})
	f.stop = controllertest.Run(f.t, f.Controller)
}

func locked[T any](f *fixture, value *T) T {
	f.mu.Lock()
	defer f.mu.Unlock()
	return *value
}

func (f *fixture) change(edit func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	edit()
}

func (f *fixture) find(problems ...check.Problem) {
	f.change(func() {
		f.findings = check.Report{Node: "edge", Problems: problems}
		f.findings.Ready = f.findings.Count(check.Error) == 0
		f.changes++
	})
}

func (f *fixture) findWhileStarting(p check.Problem) {
	f.find(p)
	f.change(func() { f.findings.Starting = []string{p.Subject} })
}

func (f *fixture) Watched() (*corev1.Node, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.stuck != nil {
		return f.stuck, true
	}
	return f.node, !f.unwatched
}

func (f *fixture) admit() error {
	f.calls++
	switch {
	case f.refusing:
		return &fetch.StatusError{Code: http.StatusForbidden}
	case f.node == nil:
		return &fetch.StatusError{Code: http.StatusNotFound}
	}
	return nil
}

func (f *fixture) Get(context.Context) (*corev1.Node, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.node, f.admit()
}

func (f *fixture) PatchStatus(_ context.Context, patch []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.admit(); err != nil {
		return err
	}
	before, _ := json.Marshal(f.node)
	after, err := strategicpatch.StrategicMergePatch(before, patch, f.node)
	node := &corev1.Node{}
	if err != nil || json.Unmarshal(after, node) != nil {
		f.t.Errorf("the patch %s does not apply: %v", patch, err)
	}
	if node.ResourceVersion != f.node.ResourceVersion {
		return &fetch.StatusError{Code: http.StatusConflict}
	}
	node.ResourceVersion += "0"
	f.node = node
	return nil
}

func (f *fixture) published() condition.Published { return condition.Read(locked(f, &f.node)) }

// after lets time pass, and then wants the condition's status and reason, and at most that many new requests.
func (f *fixture) after(d time.Duration, want string, requests int) {
	f.t.Helper()
	controllertest.Advance(d)
	c, calls := f.published().Condition, locked(f, &f.calls)
	f.change(func() { f.calls = 0 })
	if got := strings.TrimSpace(fmt.Sprint(c.Status, " ", c.Reason)); got != want || calls > requests {
		f.t.Fatalf("the condition is %q after %d requests, want %q after at most %d", got, calls, want, requests)
	}
}

func TestAnIdleNodeSendsNothingEvenAtARestart(t *testing.T) {
	run(t, func(f *fixture) {
		f.after(24*time.Hour, "True NoProblems", 0)
		if checks := f.checks.Load(); checks > 2+24*6 {
			f.t.Errorf("an idle day took %d checks", checks)
		}
		f.restart("v1")
		f.after(time.Hour, "True NoProblems", 0)

		since := f.published().Condition.LastTransitionTime
		f.restart("v2")
		f.after(time.Minute, "True NoProblems", 1)
		if p := f.published(); p.Version != "v2" || !p.Condition.LastTransitionTime.Equal(&since) {
			f.t.Errorf("after an upgrade the Node has %+v, and its transition was at %v", p, since)
		}
	})
}

func TestDoomShowsWithinAMinuteButABlipNever(t *testing.T) {
	run(t, func(f *fixture) {
		for range 20 {
			f.find(pullsAlways)
			controllertest.Advance(15 * time.Second)
			f.find()
			f.after(50*time.Second, "True NoProblems", 0)
		}
		began := time.Now()
		f.find(evictable, pullsAlways)
		f.after(time.Minute, "False ImagePull", 1)
		if since := f.published().Condition.LastTransitionTime; since.Time.Before(began) {
			f.t.Errorf("the transition is dated %v, before %v", since, began)
		}
		f.find(evictable)
		f.after(time.Minute, "True Toleration", 1)
	})
}

func TestWhatTheFingerprintMissesShowsLater(t *testing.T) {
	run(t, func(f *fixture) {
		f.change(func() { f.findings = check.Report{Node: "edge", Problems: []check.Problem{pullsAlways}} })
		f.after(maxAge+time.Minute, "False ImagePull", 1)
	})
}

func TestAStartingPodNeitherDoomsNorCures(t *testing.T) {
	run(t, func(f *fixture) {
		f.findWhileStarting(pullsAlways)
		f.after(time.Hour, "True NoProblems", 0)
		f.find(pullsAlways)
		f.after(time.Minute, "False ImagePull", 1)
		replacement := pullsAlways
		replacement.Subject += "-2"
		f.findWhileStarting(replacement)
		f.after(time.Hour, "False ImagePull", 0)
	})
}

func TestPodsThatComeAndGoCostFewWrites(t *testing.T) {
	run(t, func(f *fixture) {
		for minute := range 60 {
			job := evictable
			job.Subject = "pod shop/job-" + strconv.Itoa(minute)
			f.find(job)
			controllertest.Advance(time.Minute)
		}
		f.after(0, "True Toleration", 6)
	})
}

func TestACheckByHandShowsAtOnce(t *testing.T) {
	run(t, func(f *fixture) {
		for _, c := range []struct {
			problem check.Problem
			want    string
		}{{pullsAlways, "False ImagePull"}, {evictable, "True Toleration"}} {
			f.findWhileStarting(c.problem)
			f.Publish(f.t.Context(), locked(f, &f.findings))
			f.after(0, c.want, 2)
		}
		f.after(time.Hour, "True Toleration", 0)
		f.link.Set(false)
		f.Publish(f.t.Context(), check.Report{Node: "edge", Ready: true})
		f.after(time.Hour, "True Toleration", 0)
	})
}

func TestAFlappingLinkCostsAWriteAnHour(t *testing.T) {
	run(t, func(f *fixture) {
		outage := status.Outage{Start: time.Now().UTC(), Cause: status.CauseSilence, Reason: "10.0.0.1 is silent"}
		for range 3 * 60 {
			f.link.Set(false)
			controllertest.Advance(25 * time.Second)
			outage.End, outage.Failures = time.Now().UTC(), outage.Failures+1
			f.change(func() { f.history = []status.Outage{outage} })
			f.link.Set(true)
			controllertest.Advance(35 * time.Second)
		}
		f.after(time.Hour+time.Minute, "True NoProblems", 4)
		if got := f.published().LastOutage; !sameEnd(got, outage) || got.Cause != outage.Cause || got.Reason != "" {
			f.t.Errorf("the last outage is %+v, want %+v without its reason", got, outage)
		}
		// A new cache has no history, and must not erase the Node's.
		f.change(func() { f.history = nil })
		f.restart("v1")
		f.after(time.Hour, "True NoProblems", 0)
	})
}

func TestANewNodeGetsTheCondition(t *testing.T) {
	for unwatched, c := range map[bool]struct {
		within           time.Duration
		absent, requests int
	}{false: {period * 2, 0, 1}, true: {maxAge + time.Minute, 6, 3}} {
		run(t, func(f *fixture) {
			f.change(func() { f.node, f.unwatched = nil, unwatched })
			controllertest.Advance(time.Hour)
			if calls := locked(f, &f.calls); calls > c.absent {
				f.t.Errorf("an hour with no Node took %d requests, want at most %d", calls, c.absent)
			}
			f.change(func() {
				f.node, f.calls = &corev1.Node{}, 0
				f.node.ResourceVersion = "7"
			})
			f.after(c.within, "True NoProblems", c.requests)
		})
	}
}

func TestACopyThatIsOutOfDateCausesNoWrongWrite(t *testing.T) {
	run(t, func(f *fixture) {
		f.change(func() { f.stuck = f.node })
		f.find(pullsAlways)
		f.after(time.Minute, "False ImagePull", 3)
		f.after(time.Hour, "False ImagePull", 36)
		controllertest.WantCount(f.t, f, "writes", 2)
	})
}

func TestRefusalsAreRetriedEverMoreSlowly(t *testing.T) {
	run(t, func(f *fixture) {
		f.change(func() { f.refusing = true })
		f.find(pullsAlways)
		f.after(time.Hour, "True NoProblems", 18)
		f.change(func() { f.refusing = false })
		f.after(8*time.Minute, "False ImagePull", 1)
	})
}
