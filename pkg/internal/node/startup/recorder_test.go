package startup

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

const (
	configMaps = "/api/v1/namespaces/ns/configmaps"
	lease      = "/apis/coordination.k8s.io/v1/namespaces/ns/leases/leader"
	bootID     = "this-boot"
)

type fixture struct {
	*Recorder
	t          *testing.T
	dir        string
	stop       func()
	neverStore string
}

// withRecorder runs a test on a fake clock.
func withRecorder(t *testing.T, test func(*fixture)) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, dir: dir}
		f.open()
		test(f)
	})
}

func (f *fixture) open() {
	s, stop := storetest.Open(f.t, f.dir)
	f.stop = func() {
		storetest.Flush(s)
		stop()
	}
	f.Recorder = New(Options{
		Store: s, BootID: bootID, IsPodAddress: func(net.Addr) bool { return false },
		Stores: func(resource string) bool { return resource != f.neverStore },
	})
}

// outcome takes a request such as "GET /version", with a body after a second space. Upstream answered it with a 200.
func outcome(pod types.UID, userAgent, line string) request.Outcome {
	parts := strings.SplitN(line+" ", " ", 3)
	r := httptest.NewRequest(parts[0], parts[1], nil)
	r.Header.Set("User-Agent", userAgent)
	r.Header.Set("Content-Type", "application/json")
	o := request.Outcome{Code: http.StatusOK}
	o.Info, o.HTTP, o.Body = request.Parse(r), r, []byte(strings.TrimSpace(parts[2]))
	o.Identity, o.User, o.Pod = "id", "user", pod
	return o
}

func (f *fixture) podAsks(lines ...string) {
	for _, line := range lines {
		f.Observe(outcome("pod", "app", line))
	}
}

func (f *fixture) hostAsks(userAgent string, lines ...string) {
	for _, line := range lines {
		f.Observe(outcome("", userAgent, line))
	}
}

// reportStart has kubelet report that the pod's container has been running since a time, and returns the pod.
func (f *fixture) reportStart(at time.Time) *corev1.Pod {
	const patch = `PATCH /api/v1/namespaces/ns/pods/pod/status {"metadata":{"uid":"pod"},` +
		`"status":{"containerStatuses":[{"state":{"running":{"startedAt":%q}}}]}}`
	o := outcome("", "kubelet", fmt.Sprintf(patch, at.Format(time.RFC3339)))
	o.IsThisNode = true
	f.Observe(o)
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(at)}}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{UID: "pod"},
		Status:     corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: running}}},
	}
}

func (f *fixture) record() Record { return f.Starts().Pods["pod"] }

// wantRequests names each request by the end of its path, and its effect if it has one.
func (f *fixture) wantRequests(requests []Request, want ...string) {
	f.t.Helper()
	var got []string
	for _, q := range requests {
		got = append(got, strings.TrimSpace(q.Path()[strings.LastIndex(q.Path(), "/")+1:]+" "+string(q.Effect)))
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("the requests are %q, want %q", got, want)
	}
}

func TestWhatARequestLeavesOnRecord(t *testing.T) {
	const (
		one        = configMaps + "/a"
		nodeStatus = "PATCH /api/v1/nodes/n/status "
		ignored    = "ignored"
	)
	for name, c := range map[string]struct {
		line      string
		code      int
		unchanged bool
		// want is the effect and the body that are kept.
		want string
	}{
		"read":                  {"GET " + one, 200, false, ":"},
		"forbidden read":        {"GET " + one, 403, false, ":"},
		"absent object":         {"GET " + one, 404, false, ":"},
		"server error":          {"GET " + one, 500, false, ignored},
		"later page":            {"GET " + configMaps + "?limit=1&continue=x", 200, false, ignored},
		"health check":          {"GET /readyz", 200, false, ignored},
		"review":                {"POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews {}", 201, false, ":{}"},
		"review of a token":     {"POST /apis/authentication.k8s.io/v1/tokenreviews {}", 201, false, ignored},
		"change":                {"PATCH " + one + " {}", 200, false, "change:"},
		"refused write":         {"PATCH " + one + " {}", 403, false, ignored},
		"dry run":               {"PATCH " + one + "?dryRun=All {}", 200, false, ignored},
		"no-op update":          {"PUT " + one + " {}", 200, true, "none:"},
		"no-op patch":           {"PATCH " + one + ` {"metadata":{"resourceVersion":"5"}}`, 200, true, `none:{"metadata":{}}`},
		"patch of a neverStore": {"PATCH /api/v1/namespaces/ns/secrets/a {}", 200, true, "none:"},
		"boot ID":               {"PATCH " + one + " " + bootID, 200, true, "boot:"},
		"Node with its boot ID": {"PUT /api/v1/nodes/n " + bootID, 200, true, "none:"},
		"Lease":                 {"PUT " + lease + " {}", 200, false, "renewal:"},
		"Event":                 {"POST /api/v1/namespaces/ns/events {}", 201, false, ignored},
		"Node conditions":       {nodeStatus + `{"status":{"conditions":[]}}`, 200, false, ignored},
		"more than conditions":  {nodeStatus + `{"status":{"conditions":[],"capacity":{}}}`, 200, false, "change:"},
		"create that conflicts": {
			"POST " + configMaps + ` {"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a"},"data":{"k":"v"}}`,
			409, false, `none:{"metadata":{"name":"a"}}`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withRecorder(t, func(f *fixture) {
				f.neverStore = "secrets"
				o := outcome("pod", "app", c.line)
				o.Code, o.Unchanged = c.code, c.unchanged
				f.Observe(o)
				got := ignored
				for _, q := range f.record().Requests {
					got = string(q.Effect) + ":" + string(q.Body)
				}
				if got != c.want {
					f.t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}

func TestAStartEndsOnceNothingNewIsAsked(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		f.podAsks("GET " + configMaps + "/first")
		time.Sleep(SteadyAfter - time.Second)
		f.podAsks("PUT " + configMaps + "/second")
		time.Sleep(SteadyAfter - time.Second)
		f.podAsks("GET " + configMaps + "/first")
		if !f.record().Starting {
			f.t.Fatal("a new request did not prolong the start")
		}
		time.Sleep(time.Second)
		if f.record().Starting {
			f.t.Fatal("a repeated request prolonged the start")
		}
		f.podAsks("PUT "+configMaps+"/late-write", "GET "+configMaps+"/late-read")
		time.Sleep(longestStart)
		f.podAsks("GET "+configMaps+"/steady", "PUT "+lease)
		f.wantRequests(f.record().Requests, "first", "second change", "late-read", "leader renewal")
	})
}

func TestARestartTakesThePlaceOfTheStartBefore(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		f.reportStart(time.Now())
		f.podAsks("PUT "+configMaps+"/once", "GET "+configMaps+"/old", "GET "+configMaps+"/always")
		time.Sleep(time.Hour)
		f.podAsks("GET " + configMaps + "/steady")
		time.Sleep(time.Minute)

		// kubelet reports the start only after the container's first requests.
		started := time.Now()
		f.podAsks("GET "+configMaps+"/always", "GET "+configMaps+"/new")
		time.Sleep(3 * time.Second)
		pod := f.reportStart(started)
		f.wantRequests(f.record().Current(pod), "old", "always", "new")
		time.Sleep(SteadyAfter)
		f.wantRequests(f.record().Current(pod), "always", "new")

		time.Sleep(longestStart)
		f.Prune(map[types.UID]*corev1.Pod{"pod": pod}, time.Minute)
		f.wantRequests(f.record().Requests, "always", "new")
	})
}

func TestAStartThatAnOutageCutsShortReplacesNothing(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		f.podAsks("GET " + configMaps + "/needed")
		time.Sleep(time.Hour)
		pod := f.reportStart(time.Now())
		offline := outcome("pod", "app", "GET "+configMaps+"/fallback")
		offline.Offline = true
		f.Observe(offline)
		time.Sleep(time.Hour)
		f.wantRequests(f.record().Current(pod), "needed")
	})
}

func TestOnlyAStartSinceRecordingBeganIsWitnessed(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		before := f.reportStart(time.Now().Add(-time.Second))
		if f.Starts().Witnessed(before) {
			f.t.Error("an earlier start counts as witnessed")
		}
		since := f.reportStart(time.Now())
		if !f.Starts().Witnessed(since) || !f.record().Witnessed {
			f.t.Error("a recorded start does not count as witnessed")
		}
	})
}

func TestOnTheHostOnlyDaemonsAreKept(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		const list, watch = "GET " + configMaps + "?resourceVersion=0", "GET " + configMaps + "?watch=1&resourceVersion=5"
		f.hostAsks("daemon", "GET /version", list, watch)
		f.hostAsks("kubectl", list, watch)
		for i := range 2 * maxHosts {
			time.Sleep(time.Second)
			f.hostAsks(fmt.Sprint("script-", i), list)
		}
		wantDaemon := func(want ...string) {
			f.t.Helper()
			hosts := f.Starts().Hosts
			if len(hosts) != 1 {
				f.t.Fatalf("%d programs are on record, want 1", len(hosts))
			}
			f.wantRequests(hosts[0].Requests, want...)
		}
		wantDaemon("version", "configmaps", "configmaps")

		// An informer's first list shows that the daemon has started again.
		f.hostAsks("daemon", list, watch)
		wantDaemon("configmaps", "configmaps")

		time.Sleep(hostSilence)
		f.Prune(nil, 0)
		wantDaemon("configmaps", "configmaps")
		time.Sleep(time.Second)
		f.Prune(nil, 0)
		if len(f.Starts().Hosts) > 0 {
			f.t.Error("a silent daemon is still on record")
		}
	})
}

func TestAPluginsWritesCountForThePodThatFetchedItsToken(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		f.podAsks("POST /api/v1/namespaces/ns/serviceaccounts/cni/token {}")
		f.stop()
		f.open()
		for _, name := range []string{"a", "b"} {
			o := outcome("", "plugin", "PATCH /api/v1/namespaces/ns/pods/"+name+" {}")
			o.User = identity.ServiceAccountUser("ns", "cni")
			f.Observe(o)
		}
		f.wantRequests(f.record().Requests, "token", "a pods")
	})
}

func TestARecordIsBounded(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		for i := range maxRequests + 1 {
			if f.record().Truncated {
				f.t.Fatalf("the record is truncated after %d requests", i)
			}
			f.podAsks(fmt.Sprint("GET ", configMaps, "/", i))
		}
		if record := f.record(); !record.Truncated || len(record.Requests) != maxRequests {
			f.t.Fatalf("the record has %d requests, and Truncated is %t", len(record.Requests), record.Truncated)
		}
	})
}

func TestPruneDropsGonePodsAndBodiesThatMayNotBeStored(t *testing.T) {
	withRecorder(t, func(f *fixture) {
		patch := outcome("pod", "app", "PATCH /api/v1/namespaces/ns/secrets/patched {}")
		patch.Unchanged = true
		f.Observe(patch)
		f.podAsks("GET " + configMaps + "/read")
		none := map[types.UID]*corev1.Pod{}
		f.Prune(none, time.Minute)
		f.wantRequests(f.record().Requests, "patched none", "read")

		time.Sleep(time.Hour)
		f.neverStore = "secrets"
		f.Prune(nil, time.Minute)
		f.wantRequests(f.record().Requests, "read")

		f.Prune(none, time.Minute)
		f.stop()
		f.open()
		f.wantRequests(f.record().Requests)
	})
}
