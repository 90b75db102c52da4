//go:build node

package node_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// headlessService is the one whose name must resolve to exactly its pods' addresses.
const headlessService = "headless"

var errWrongPod = errors.New("the wrong pod answered")

// requestTimeout allows for a busy computer. It hides no wrong rule: a connection keeps the endpoint of its first packet,
// and a Service with none refuses at once.
const requestTimeout = 10 * time.Second

// caller makes requests from a node. It never retries one.
type caller struct {
	*rig.Node
	dns   netip.Addr
	calls atomic.Int64
}

// sourcePort goes round ports that the kernel does not hand out. A connection that got no answer leaves a conntrack entry
// for two minutes, and a new one from the same port would follow that entry instead of kube-proxy's rules.
func (c *caller) sourcePort() int {
	const first, end = 11000, 30000
	return first + int(c.calls.Add(1)%(end-first))
}

// lookUp asks the cluster's DNS Service over UDP.
func (c *caller) lookUp(ctx context.Context, service string) ([]string, error) {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName(service + ".default.svc.cluster.local."), Type: dnsmessage.TypeA, Class: dnsmessage.ClassINET}
	if c.dns.Is6() {
		question.Type = dnsmessage.TypeAAAA
	}
	message := dnsmessage.Message{Questions: []dnsmessage.Question{question}}
	query, err := message.Pack()
	if err != nil {
		return nil, err
	}
	conn, err := c.DialFrom(ctx, c.sourcePort(), "udp", netip.AddrPortFrom(c.dns, 53).String())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := conn.Write(query); err != nil {
		return nil, err
	}
	answer := make([]byte, 512)
	size, err := conn.Read(answer)
	if err != nil {
		return nil, errors.Join(ctx.Err(), err)
	}
	if err := message.Unpack(answer[:size]); err != nil {
		return nil, err
	}
	var addresses []string
	for _, record := range message.Answers {
		switch body := record.Body.(type) {
		case *dnsmessage.AResource:
			addresses = append(addresses, netip.AddrFrom4(body.A).String())
		case *dnsmessage.AAAAResource:
			addresses = append(addresses, netip.AddrFrom16(body.AAAA).String())
		}
	}
	if len(addresses) == 0 {
		return nil, fmt.Errorf("DNS has no address, and says %s", message.RCode)
	}
	slices.Sort(addresses)
	return addresses, nil
}

// route is one way for a node to call a Service.
type route struct {
	from    *caller
	service string
	// clusterIP is empty if the Service is called by its name.
	clusterIP string
	// pods has the address of each pod that should answer, by name.
	pods map[string]string
}

func (r route) String() string {
	if r.clusterIP == "" {
		return fmt.Sprintf("from %s to %s by name", r.from.Name, r.service)
	}
	return fmt.Sprintf("from %s to %s at %s", r.from.Name, r.service, r.clusterIP)
}

// call makes one request, and returns the name of the pod that answered.
func (r route) call(ctx context.Context) (pod string, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	addresses := []string{r.clusterIP}
	if r.clusterIP == "" {
		if addresses, err = r.from.lookUp(ctx, r.service); err != nil {
			return "", fmt.Errorf("%s: %w", r, err)
		}
	}
	url := "http://" + net.JoinHostPort(addresses[rand.N(len(addresses))], "80") + "/name"
	pod, err = r.from.Do(ctx, rig.Request{URL: url, SourcePort: r.from.sourcePort(), Timeout: requestTimeout})
	if err != nil {
		return "", fmt.Errorf("%s: %w", r, err)
	}
	if r.pods[pod] == "" {
		return "", fmt.Errorf("%s: %w: %s at %s", r, errWrongPod, pod, url)
	}
	if want := slices.Sorted(maps.Values(r.pods)); r.service == headlessService && !slices.Equal(addresses, want) {
		return "", fmt.Errorf("%s: DNS has %v, want %v", r, addresses, want)
	}
	return pod, nil
}

// reachEveryPod calls each route until all of its pods have answered.
func reachEveryPod(ctx context.Context, routes []route) error {
	for _, r := range routes {
		missing := maps.Clone(r.pods)
		for calls := 0; len(missing) > 0; calls++ {
			if calls == 60 {
				return fmt.Errorf("%s: %v never answered", r, missing)
			}
			pod, err := r.call(ctx)
			if err != nil {
				return err
			}
			delete(missing, pod)
		}
	}
	return nil
}

// requireHundred requires 100 of 100 requests on each route to reach one of its pods, and each pod to get some.
func requireHundred(t *testing.T, when string, routes []route) {
	t.Helper()
	answers := make([]map[string]int, len(routes))
	for i := range answers {
		answers[i] = map[string]int{}
	}
	for round := range 100 {
		for i, r := range routes {
			pod, err := r.call(t.Context())
			if err != nil {
				t.Fatalf("%s, request %d of 100 failed: %v", when, round+1, err)
			}
			answers[i][pod]++
		}
	}
	for i, r := range routes {
		if len(answers[i]) != len(r.pods) {
			t.Fatalf("%s, the requests %s went to %v, of the pods %v", when, r, answers[i], r.pods)
		}
	}
	t.Logf("%s, 100 of 100 requests reach the right pod on each of %d routes", when, len(routes))
}

// traffic is a steady stream of requests, none of which waits for the one before.
type traffic struct {
	end     context.CancelFunc
	running sync.WaitGroup
	sent    int

	mu       sync.Mutex
	failures []failure
	slowest  time.Duration
}

type failure struct {
	sent time.Time
	err  error
}

func (f failure) String() string {
	return fmt.Sprintf("at %s, %v", f.sent.Format(time.StampMilli), f.err)
}

func startTraffic(t *testing.T, routes []route) *traffic {
	ctx, end := context.WithCancel(t.Context())
	tr := &traffic{end: end}
	t.Cleanup(func() { tr.stop() })
	tr.running.Go(func() {
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; tr.sent++ {
			r, sent := routes[tr.sent%len(routes)], time.Now()
			tr.running.Go(func() {
				_, err := r.call(t.Context())
				tr.mu.Lock()
				defer tr.mu.Unlock()
				tr.slowest = max(tr.slowest, time.Since(sent))
				if err != nil {
					tr.failures = append(tr.failures, failure{sent, err})
				}
			})
			<-tick
		}
	})
	return tr
}

// stop waits for the requests under way, and returns those that failed in the order that they were sent.
func (tr *traffic) stop() []failure {
	tr.end()
	tr.running.Wait()
	slices.SortFunc(tr.failures, func(a, b failure) int { return a.sent.Compare(b.sent) })
	return tr.failures
}

// requireNoFailure sends requests on every route for as long as the steps take.
func requireNoFailure(t *testing.T, during string, routes []route, steps func()) {
	t.Helper()
	started, tr := time.Now(), startTraffic(t, routes)
	// Also when a step ends the test, since the first failure may be why.
	defer func() {
		if failures := tr.stop(); len(failures) > 0 {
			t.Fatalf("%s, %d of %d requests failed. The first: %s. The last: %s", during, len(failures), tr.sent, failures[0], failures[len(failures)-1])
		}
	}()
	steps()
	if len(tr.stop()) == 0 {
		t.Logf("%s, none of %d requests in %.0f s failed, and the slowest took %.1f s", during, tr.sent, time.Since(started).Seconds(), tr.slowest.Seconds())
	}
}
