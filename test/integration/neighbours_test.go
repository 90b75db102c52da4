package integration

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

const nodeLeases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"

// beside runs an action while a neighbour misbehaves.
func beside(t *testing.T, misbehave func(context.Context), action func()) {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var neighbour sync.WaitGroup
	defer neighbour.Wait()
	defer stop()
	neighbour.Go(func() { misbehave(ctx) })
	action()
}

// goodNeighbours are kubelet, and a pod whose token Holdfast has learned.
type goodNeighbours struct {
	f       *fixture
	coreDNS client
	beats   int
}

func (f *fixture) addGoodNeighbours() *goodNeighbours {
	f.t.Helper()
	f.putAll("a")
	// As for the real one, kube-system gives it another priority level at the API server than other pods have.
	const accounts = "/api/v1/namespaces/kube-system/serviceaccounts"
	f.create(accounts, &corev1.ServiceAccount{ObjectMeta: named(f.ns)})
	f.create(f.rbac("rolebindings"), &rbacv1.RoleBinding{
		ObjectMeta: named("coredns"),
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: f.ns, Namespace: "kube-system"}},
	})
	token := tokenOf(f.create(accounts+"/"+f.ns+"/token", tokenRequest(nil)))
	f.directAs(token).await(f.configMaps(), http.StatusOK)
	g := &goodNeighbours{f: f, coreDNS: f.as(token).named("coredns/v1")}
	g.coreDNS.warm(f.configMaps())
	f.node.post(nodeLeases, &coordinationv1.Lease{ObjectMeta: named(f.ns)}).wantLive(http.StatusCreated)
	return g
}

func (g *goodNeighbours) wantServed() {
	f := g.f
	f.t.Helper()
	g.beats++
	within(f.t, answerBound, func() {
		f.node.patch(nodeLeases+"/"+f.ns, `{"spec":{"leaseTransitions":`+strconv.Itoa(g.beats)+`}}`).wantLive(http.StatusOK)
	})
	within(f.t, answerBound, func() { g.coreDNS.warm(f.configMaps()) })
}

// wantRecordedOnTime kills Holdfast as soon as a new pod must be on disk, and asks for it after an offline start.
func (g *goodNeighbours) wantRecordedOnTime() {
	f := g.f
	f.t.Helper()
	g.beats++
	f.create(f.path("pods"), newPod("pod-"+strconv.Itoa(g.beats), f.ns))
	var pods *response
	within(f.t, answerBound, func() { pods = f.node.warm(f.nodePods()) })
	time.Sleep(durableBound)
	f.holdfast.Kill()
	f.cut()
	f.boot()
	f.node.cached(f.nodePods()).wantNames(pods.names()...)
	f.reconnect()
}

// from returns a client whose connections come from another loopback address, as a pod's come from its own.
func (c client) from(ip string) client {
	transport := c.transport.(*http.Transport).Clone()
	transport.DialContext = (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(ip)}}).DialContext
	c.t.Cleanup(transport.CloseIdleConnections)
	c.transport = transport
	return c
}

// awaitRefusal repeats a GET until Holdfast itself refuses it for a limit.
func (c client) awaitRefusal(path string, words ...string) {
	c.t.Helper()
	var refusal *response
	eventually(c.t, func() error {
		refusal = c.get(path)
		if !refusal.contains("holdfast: the limit") {
			return errors.New("not refused yet")
		}
		return nil
	})
	refusal.wantStatus(http.StatusTooManyRequests, words...)
	number(c.t, refusal.header.Get("Retry-After"))
}

func TestMadeUpTokensTakeNobodyElsesTurn(t *testing.T) {
	t.Parallel()
	type flood struct {
		http2 bool
		token func() string
		// limit is the one that it meets, and newcomerAt the nearest address at which a new pod still gets through.
		limit, newcomerAt string
	}
	inParallel(t, map[string]flood{
		"one token":                     {false, func() string { return "made-up" }, "each unproven credential is 64 requests", "127.0.0.1"},
		"many tokens on one connection": {true, rand.Text, "on one connection is 64 requests", "127.0.0.1"},
		"many tokens and connections":   {false, rand.Text, "at one address is 128 requests", "127.0.0.2"},
	}, func(t *testing.T, c flood) {
		f := start(t)
		good, bad := f.addGoodNeighbours(), f.anonymous(c.http2)
		newcomer := f.as(f.addReader("newcomer")).from(c.newcomerAt)
		bad.warm("/version")
		beside(t, keepUp(200, func(ctx context.Context) {
			_, _ = bad.withToken(c.token()).postUnfinished(ctx, f.configMaps(), 1)
		}), func() {
			bad.withToken(c.token()).awaitRefusal("/version", c.limit)
			good.wantServed()
			newcomer.warm(f.configMaps())
			good.wantRecordedOnTime()
			f.cut()
			newcomer.cached(f.configMaps())
		})
	})
}

func TestMadeUpNamesGetNoMetricLabel(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.anonymous(true).withToken("made-up").named("made-up/v1").get(f.configMaps()).wantLive(http.StatusUnauthorized)
	f.node.warm(f.nodePods())
	metrics, err := f.holdfast.Admin("/metrics")
	check(t, err)
	has := func(label string) bool { return strings.Contains(string(metrics), `client="`+label+`"`) }
	wantEqual(t, "the labels of kubelet and of the stranger", []bool{has("kubelet"), has("made-up")}, []bool{true, false})
}

func TestNewTokensWatchesLeaveTheUnprovenCallersRoom(t *testing.T) {
	t.Parallel()
	const unprovenWatchLimit = 128
	f := start(t)
	f.addReader("reader")
	// Each token is unknown when its watch begins, and they all share a connection.
	pods, path := f.anonymous(true), watching(f.configMaps(), f.put("a", "first"))
	for range unprovenWatchLimit + 1 {
		defer pods.withToken(f.token("reader").Token).leaveUnread(path)()
	}
}

func TestOnePodDoesNotTakeTheTurnOfAnotherOfItsServiceAccount(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.grant("default")
	tokenFor := func(name string) client {
		pod := newPod(name, f.ns)
		f.create(f.path("pods"), pod).into(pod)
		c := f.as(tokenOf(f.create(f.path("serviceaccounts", "default", "token"), tokenRequest(pod))))
		c.warm(f.configMaps())
		return c
	}
	careless, sibling := tokenFor("careless"), tokenFor("sibling")
	beside(t, keepUp(requestLimit, func(ctx context.Context) { _, _ = careless.postUnfinished(ctx, f.configMaps(), 1) }), func() {
		careless.awaitRefusal(f.configMaps(), "each pod or user is 128 requests")
		sibling.warm(f.configMaps())
	})
}

func TestRequestBodiesHaveABudget(t *testing.T) {
	t.Parallel()
	const fit = 8
	f := start(t)
	f.putAll("a")
	token := f.addReader("writer").Token
	for _, http2 := range []bool{true, false} {
		pod := f.anonymous(http2).withToken(token)
		pod.warm(f.configMaps())
		ctx, hangUp := context.WithCancel(t.Context())
		answers := make(chan *response, fit+1)
		for range fit + 1 {
			go func() {
				// A client that is still sending may meet a closed connection before it has read the refusal.
				repeat(ctx, 0, func() {
					if r, err := pod.postUnfinished(ctx, f.configMaps(), 1<<20); err == nil {
						answers <- r
						<-ctx.Done()
					}
				})
			}()
		}
		select {
		case r := <-answers:
			r.wantStatus(http.StatusTooManyRequests, "each pod or user is 8 MiB of buffered requests")
		case <-time.After(stallLimit / 2):
			t.Error("no body was refused")
		}
		pod.post(f.configMaps(), newConfigMap("small", "")).wantLive(http.StatusForbidden)
		hangUp()
		// This is as large as the API server takes, and it ignores the fields that a review lacks.
		largest := newConfigMap("large", strings.Repeat("x", 3<<20-200))
		eventually(t, func() error {
			return pod.post("/apis/authentication.k8s.io/v1/selfsubjectreviews?fieldValidation=Ignore", largest).hasCode(http.StatusCreated)
		})
	}
}

func TestLongSelectors(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.put("a", "first", "name=a")
	f.put("b", "first", "name=b")
	selecting := func(size int) string {
		return labelled(f.configMaps(), "name in (a"+strings.Repeat(",v"+strings.Repeat("0", 60), size/62)+")")
	}
	stored, relayed := f.operator.named("stored"), f.as(f.addReader("relayed"))
	stored.warm(selecting(selectorLimit - 100)).wantNames("a")
	relayed.warm(selecting(selectorLimit + 100)).wantNames("a")
	for _, c := range []client{f.anonymous(true), f.anonymous(false)} {
		c.get(selecting(headLimit)).wantStatus(http.StatusRequestURITooLong, "256 KiB")
		c.with("X-Long", strings.Repeat("x", headLimit)).get("/version").wantStatus(http.StatusRequestHeaderFieldsTooLarge, "256 KiB")
	}
	f.cut()
	stored.cached(selecting(selectorLimit - 100)).wantNames("a")
	relayed.get(selecting(selectorLimit + 100)).wantRefused("longer than 64 KiB")
	// It must not have been taken for a list with no selector.
	relayed.get(f.configMaps()).wantRefused()
}

func TestManyLargeAnswersWaitForEachOtherWhileTheyAreRead(t *testing.T) {
	t.Parallel()
	const readers = 16
	f := start(t)
	names := f.putLarge(2, 900<<10)
	pod := f.as(f.addReader("reader")).accepting(asProtobuf)
	rv := pod.warm(f.configMaps()).rv()
	var watches []*stream
	for range readers {
		watches = append(watches, pod.watch(watching(f.configMaps(), rv)))
	}
	f.put(names[0], strings.Repeat("y", 900<<10))
	readAll := func() {
		var group sync.WaitGroup
		for range readers {
			group.Go(func() {
				r, err := pod.try(http.MethodGet, f.configMaps(), nil)
				if err != nil || r.code != http.StatusOK || len(r.body) < 1800<<10 {
					t.Errorf("a list failed: %v", errors.Join(err, fmt.Errorf("%.200v", r)))
				}
			})
		}
		group.Wait()
	}
	readAll()
	for _, changes := range watches {
		changes.want(watch.Modified, names[0])
	}
	f.settle()
	f.cut()
	readAll()
}

// One test has all the stalls, since each takes stallLimit.
func TestStallsEndAndWhatIsOnlyQuietOrSlowDoesNot(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.putLarge(2, 900<<10)
	token := f.addReader("careless").Token
	careless := f.anonymous(true).withToken(token).accepting(asProtobuf)
	careless.warm(f.configMap("a"))
	quiet := f.operator.follow(byName(f.configMaps(), "a"))
	open := func(c client, path string) io.Reader {
		raw, err := c.open(t.Context(), http.MethodGet, path, nil) //nolint:bodyclose // The test's end does.
		check(t, err)
		wantEqual(t, "the status", raw.StatusCode, http.StatusOK)
		return raw.Body
	}
	began := time.Now()
	var group sync.WaitGroup
	defer group.Wait()
	for _, http2 := range []bool{true, false} {
		// The smaller body is buffered, and the larger is streamed.
		for _, size := range []int{100, 2 << 20} {
			writer := f.as(f.cluster.Admin)
			writer.transport.(*http.Transport).ForceAttemptHTTP2 = http2
			group.Go(func() {
				r, err := writer.postUnfinished(t.Context(), f.configMaps(), size)
				took := time.Since(began)
				if err != nil || r.code != http.StatusRequestTimeout || !r.contains("30s") || took < stallLimit || took > stallLimit+2*answerBound {
					t.Errorf("a stalled body of %d bytes (HTTP/2: %t) got %v, %v after %v", size, http2, r, err, took)
				}
			})
		}
	}
	slow := open(f.anonymous(true).withToken(f.addReader("slow").Token), f.configMaps())
	unread := []io.Reader{open(careless, query(watching(f.configMaps(), "0"), "timeoutSeconds", "60")), open(careless, f.configMaps())}
	eventually(t, func() error {
		raw, err := careless.open(t.Context(), http.MethodGet, f.configMap("large-0"), nil) //nolint:bodyclose // As above.
		check(t, err)
		if raw.StatusCode == http.StatusOK {
			unread = append(unread, raw.Body)
		}
		return equal("the status", raw.StatusCode, http.StatusTooManyRequests)
	})
	careless.get(f.configMaps()).wantStatus(http.StatusTooManyRequests, "each pod or user is 16 MiB of unread answers")
	careless.warm(f.configMap("a"))

	for end := time.Now().Add(stallLimit); time.Now().Before(end); time.Sleep(time.Second) {
		_, err := io.CopyN(io.Discard, slow, 40<<10)
		check(t, err)
	}
	_, err := io.Copy(io.Discard, slow)
	check(t, err)
	quiet.until(f.put("a", "second"))
	careless.warm(f.configMaps())
	for i, body := range unread {
		if _, err := io.Copy(io.Discard, body); err == nil {
			t.Errorf("answer %d was still there to be read", i)
		}
	}
}

func TestIdleConnectionsLockNobodyOut(t *testing.T) {
	t.Parallel()
	const excess = 50
	f := start(t)
	good := f.addGoodNeighbours()
	for _, address := range []string{f.holdfast.Addr(), f.holdfast.AdminAddr()} {
		hungUp := make(chan struct{}, idleLimit+excess)
		for range idleLimit + excess {
			go func() {
				holdConnection(t.Context(), address, nil, "")
				hungUp <- struct{}{}
			}()
		}
		within(t, stallLimit/2, func() {
			for range excess {
				<-hungUp
			}
		})
	}
	good.wantServed()
	within(t, answerBound, func() {
		f.as(f.nodeCert).warm(f.nodePods())
		f.as(env.Credential{}).warm("/version")
		f.status()
	})
}

func TestChattyConnectionsLockNobodyOut(t *testing.T) {
	t.Parallel()
	f := start(t, "--log-level=info")
	f.node.warm(f.nodePods())
	f.cut()
	config := f.anonymous(false).transport.(*http.Transport).TLSClientConfig.Clone()
	config.ServerName = "localhost"
	var connected atomic.Int64
	// Each sends a header a byte at a time, and so is never quiet for long.
	chat := func(ctx context.Context) {
		conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, "tcp", f.holdfast.Addr())
		if err != nil {
			return
		}
		defer conn.Close()
		go func() { _, _ = io.Copy(io.Discard, conn) }()
		connected.Add(1)
		for _, err = io.WriteString(conn, "GET /version HTTP/1.1\r\nX-Slow: "); err == nil && ctx.Err() == nil; {
			time.Sleep(time.Second / 4)
			_, err = io.WriteString(conn, "x")
		}
	}
	beside(t, keepUp(idleLimit, chat), func() {
		eventually(t, func() error { return equal("that all are connected", connected.Load() >= idleLimit, true) })
		within(t, answerBound, func() { f.as(f.nodeCert).cached(f.nodePods()) })
	})
}

func TestKubeletsAnswersDoNotWaitForEachOther(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", incompressible(900<<10))
	kubelet := f.withSmallWindows(f.nodeCert, true).named("kubelet/v1.34.3")
	// These stand for answers that take long to cross the link, and are more than any other caller may buffer.
	for range 8 {
		defer kubelet.leaveUnread(f.path("secrets", "app"))()
	}
	// An answer that waited for them would end in a 429, since they are never read.
	kubelet.warm(f.path("secrets", "app"))
}
