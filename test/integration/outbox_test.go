package integration

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// eventRecorder returns a way to report on a pod as a newly started kubelet does.
func (f *fixture) eventRecorder() (report func(reason string)) {
	broadcaster := record.NewBroadcaster(record.WithContext(f.t.Context()))
	events := kubernetes.NewForConfigOrDie(f.holdfast.Config(f.nodeCert)).CoreV1().Events("")
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: events})
	recorder := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "kubelet", Host: f.ns})
	return func(reason string) { recorder.Event(f.eventSubject(), corev1.EventTypeWarning, reason, "It happened") }
}

func (f *fixture) eventSubject() *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: f.ns, Name: "app"}
}

func (f *fixture) upstreamEvents() []corev1.Event {
	f.t.Helper()
	list, err := f.api.CoreV1().Events(f.ns).List(f.t.Context(), metav1.ListOptions{})
	check(f.t, err)
	return list.Items
}

// awaitEvents waits until upstream has one Event for each reason, with that count.
func (f *fixture) awaitEvents(want map[string][]int32) {
	f.t.Helper()
	eventually(f.t, func() error {
		got := map[string][]int32{}
		for _, e := range f.upstreamEvents() {
			got[e.Reason] = append(got[e.Reason], e.Count)
		}
		return equal("the counts of upstream's Events", got, want)
	})
}

var longAgo = metav1.NewTime(time.Unix(1_000_000_000, 0))

func (f *fixture) postEvent(c client, n int) *response {
	f.t.Helper()
	return c.post(f.path("events"), &corev1.Event{
		ObjectMeta: named(fmt.Sprintf("event-%04d", n)), InvolvedObject: *f.eventSubject(),
		Message: fmt.Sprint(n), Count: 1, FirstTimestamp: longAgo, LastTimestamp: longAgo,
	})
}

func TestRecordedEventsOutlastAnOutageAndARestart(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	report := f.eventRecorder()
	report("BeganOnline")
	eventually(t, func() error { return equal("the records", f.status().Cache.Records, 1) })
	f.cut()
	f.wantOffline()
	for _, reason := range []string{"BeganOnline", "Repeated", "Repeated", "Repeated", "Once"} {
		report(reason)
	}
	f.awaitCount(eventOutbox, "waiting", 3)

	f.restart()
	f.wantOffline()
	f.eventRecorder()("Repeated")
	f.awaitCount(eventOutbox, "merged", 1)
	f.reconnect()
	f.awaitEvents(map[string][]int32{"BeganOnline": {2}, "Repeated": {4}, "Once": {1}})

	// The recorder carries on with an Event that only Holdfast has sent.
	report("Once")
	f.awaitEvents(map[string][]int32{"BeganOnline": {2}, "Repeated": {4}, "Once": {2}})
	f.awaitPage(eventOutbox, `"waiting": 0`)
}

func TestOutboxIsBoundedAndDeliversSlowlyInOrder(t *testing.T) {
	t.Parallel()
	const capacity, extra, perSecond = 1000, 10, 5
	f := startWarm(t)
	f.cut()
	f.wantOffline()
	for n := range capacity + extra {
		f.postEvent(f.node, n).want(http.StatusCreated)
	}
	wantEqual(t, "waiting and dropped", []int{f.count(eventOutbox, "waiting"), f.count(eventOutbox, "dropped")}, []int{capacity, extra})

	reconnected := time.Now()
	f.reconnect()
	f.awaitCount(eventOutbox, "delivered", 2*perSecond)
	events := f.upstreamEvents()
	if took := time.Since(reconnected); float64(len(events)-1) > perSecond*took.Seconds() {
		t.Fatalf("%d Events were delivered in %v", len(events), took)
	}
	for i, e := range events {
		wantEqual(t, "the Event", []any{e.Message, e.FirstTimestamp.Unix(), e.LastTimestamp.Unix()}, []any{fmt.Sprint(extra + i), longAgo.Unix(), longAgo.Unix()})
	}
}

func TestOutboxTakesOnlyTheNodesEventsAndOnlyWhenOn(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	f.cut()
	f.wantOffline()
	f.postEvent(f.operator, 1).wantRefused()
	f.postEvent(f.node, 2).want(http.StatusCreated)
	f.holdfast.Args = append(f.holdfast.Args, "--controllers=*,-event-outbox")
	f.restart()
	f.postEvent(f.node, 3).wantRefused()
}
