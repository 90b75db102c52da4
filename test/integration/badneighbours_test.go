package integration

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

// careless is a local client that misbehaves. Nothing that it meets fails the test.
type careless struct {
	// overHTTP2 shares connections between requests, and overHTTP1 takes one for each. Neither has a credential.
	overHTTP2, overHTTP1 client
	// operator has a certificate that Holdfast holds, and so one of the node's own identities.
	operator client
	// token may read the ConfigMaps at configMaps, which are 6 MB together.
	token, configMaps string
	// These are for what no HTTP client would do.
	proxyAddress, adminAddress string
	tls                        *tls.Config
}

func (f *fixture) newCareless() careless {
	f.t.Helper()
	// With a namespace of its own, its objects are in nobody else's lists.
	ns := f.ns + "-careless"
	f.addNamespace(ns)
	c := careless{configMaps: "/api/v1/namespaces/" + ns + "/configmaps", token: f.addAccount("careless").Token}
	for i := range 20 {
		f.create(c.configMaps, newConfigMap(fmt.Sprint("small-", i), strings.Repeat("x", 250<<10)))
	}
	f.create(c.configMaps, &corev1.ConfigMap{ObjectMeta: named("large"), Data: map[string]string{"value": strings.Repeat("x", 900<<10)}})
	rbac := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + ns
	f.create(rbac+"/roles", &rbacv1.Role{ObjectMeta: named("careless"), Rules: []rbacv1.PolicyRule{
		{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}},
	}})
	f.create(rbac+"/rolebindings", &rbacv1.RoleBinding{
		ObjectMeta: named("careless"),
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: "careless"},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Name: "careless", Namespace: f.ns}},
	})
	f.directAs(env.Credential{Token: c.token}).await(c.configMaps+"/small-0", http.StatusOK)

	c.overHTTP2, c.overHTTP1 = f.anonymous(true).named("careless/v1"), f.anonymous(false).named("careless/v1")
	c.operator = f.withSmallWindows(f.cluster.Admin, true).named("careless/v1").accepting(asProtobuf)
	c.proxyAddress, c.adminAddress = f.holdfast.Addr(), f.holdfast.AdminAddr()
	c.tls = c.overHTTP1.transport.(*http.Transport).TLSClientConfig.Clone()
	c.tls.ServerName = "localhost"
	return c
}

func (f *fixture) anonymous(http2 bool) client { return f.withSmallWindows(env.Credential{}, http2) }

// withSmallWindows returns a client whose HTTP/2 windows are as small as most programs' are. With Go's own 4 MiB, an
// answer that is not read would pile up in the test, and not in Holdfast.
func (f *fixture) withSmallWindows(credential env.Credential, http2 bool) client {
	c := f.as(credential)
	transport := c.transport.(*http.Transport)
	transport.ForceAttemptHTTP2, transport.HTTP2 = http2, &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	if http2 {
		// Otherwise each request that finds no connection yet dials one.
		transport.MaxConnsPerHost = 4
	}
	return c
}

func (c client) withToken(token string) client { return c.with("Authorization", "Bearer "+token) }

// keepUp runs n copies of an action, and starts each again a second after it has ended, until ctx ends.
func keepUp(n int, action func(context.Context)) func(context.Context) {
	return func(ctx context.Context) {
		var group sync.WaitGroup
		for range n {
			group.Go(func() { repeat(ctx, time.Second, func() { action(ctx) }) })
			// All at once, they would keep the test's other clients from being scheduled.
			time.Sleep(time.Millisecond)
		}
		group.Wait()
	}
}

// unfinished gives size-1 bytes, and then blocks until it is closed.
type unfinished struct {
	left   int
	closed <-chan struct{}
	close  func()
}

func (u *unfinished) Read(p []byte) (int, error) {
	if u.left == 0 {
		<-u.closed
		return 0, io.ErrClosedPipe
	}
	n := min(len(p), u.left)
	clear(p[:n])
	u.left -= n
	return n, nil
}

func (u *unfinished) Close() error {
	u.close()
	return nil
}

// postUnfinished sends all but the last byte of a body, and waits for the answer.
func (c client) postUnfinished(ctx context.Context, path string, size int) (*response, error) {
	sending, stop := context.WithCancel(ctx)
	defer stop()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url+path, &unfinished{size - 1, sending.Done(), stop})
	if err != nil {
		return nil, err
	}
	request.Header, request.ContentLength = c.with("Content-Type", asJSON).header, int64(size)
	raw, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer raw.Body.Close()
	body, err := io.ReadAll(raw.Body)
	return &response{t: c.t, request: "POST " + path, code: raw.StatusCode, header: raw.Header, body: body}, err
}

// ignoreAnswer leaves an answer unread for longer than Holdfast waits. Only a refusal is read.
func (c client) ignoreAnswer(ctx context.Context, path string) {
	ctx, cancel := context.WithTimeout(ctx, stallLimit+5*time.Second)
	defer cancel()
	raw, err := c.open(ctx, http.MethodGet, path, nil)
	if err != nil {
		return
	}
	defer raw.Body.Close()
	if raw.StatusCode == http.StatusOK {
		<-ctx.Done()
	}
	_, _ = io.Copy(io.Discard, raw.Body)
}

// holdConnection sends the start of a request, over TLS unless config is nil, and waits to be hung up on.
func holdConnection(ctx context.Context, address string, config *tls.Config, start string) {
	conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var stream io.ReadWriter = conn
	if config != nil {
		stream = tls.Client(conn, config)
	}
	if _, err := io.WriteString(stream, start); err == nil {
		_, _ = io.Copy(io.Discard, stream)
	}
}

// longSelector returns a valid label selector of at least that size.
func longSelector(size int) string {
	var selector strings.Builder
	for selector.Len() < size {
		selector.WriteString("k" + rand.Text()[:8] + ".io.x.y.z,")
	}
	return selector.String() + "last"
}

// badNeighbours returns functions that each misbehave in one way until their context ends. They go on through a
// restart of Holdfast. Call it once for each fixture, after Holdfast has first started.
func (f *fixture) badNeighbours() map[string]func(ctx context.Context) {
	f.t.Helper()
	return f.newCareless().ways()
}

func (c careless) ways() map[string]func(context.Context) {
	proxy, admin, secure := c.proxyAddress, c.adminAddress, c.tls
	// Protobuf spares the API server, which has the same few cores as Holdfast.
	reader := c.overHTTP2
	reader.header = http.Header{"Authorization": {"Bearer " + c.token}, "User-Agent": {"careless/v1"}, "Accept": {asProtobuf}}
	readerOverHTTP1 := c.overHTTP1
	readerOverHTTP1.header = reader.header
	bodies := func(n, size int, as func() client) func(context.Context) {
		return keepUp(n, func(ctx context.Context) { _, _ = as().postUnfinished(ctx, c.configMaps, size) })
	}
	unread := func(n int, as client, path string) func(context.Context) {
		return keepUp(n, func(ctx context.Context) { as.ignoreAnswer(ctx, path) })
	}
	connections := func(n int, address string, config *tls.Config, start string) func(context.Context) {
		return keepUp(n, func(ctx context.Context) { holdConnection(ctx, address, config, start) })
	}
	const longHead = "GET /version HTTP/1.1\r\nHost: localhost\r\nX-Long: "
	return map[string]func(context.Context){
		"unfinished bodies":               bodies(200, 1<<20, func() client { return c.overHTTP2.withToken("made-up") }),
		"unfinished bodies over HTTP/1.1": bodies(200, 1<<20, func() client { return c.overHTTP1.withToken(rand.Text()) }),
		"unfinished bodies of a pod":      bodies(200, 1<<20, func() client { return reader }),
		"one-byte bodies":                 bodies(2048, 1, func() client { return c.overHTTP2.withToken(rand.Text()) }),
		"made-up tokens": keepUp(100, func(ctx context.Context) {
			c.overHTTP2.withToken(rand.Text()).ignoreAnswer(ctx, c.configMaps)
		}),
		"unread lists":                unread(150, reader, c.configMaps),
		"unread lists over HTTP/1.1":  unread(150, readerOverHTTP1, c.configMaps),
		"unread lists of an operator": unread(150, c.operator, c.configMaps),
		"unread objects":              unread(150, reader, c.configMaps+"/large"),
		"unread watches":              unread(watchLimit+50, reader, watching(c.configMaps, "0")),
		"quiet watches":               unread(2048, reader, watching(byName(c.configMaps, "absent"), "0")),
		"long selectors":              unread(100, c.overHTTP2, labelled(c.configMaps, longSelector(60<<10))),
		"overlong selectors":          unread(100, c.overHTTP2, labelled(c.configMaps, longSelector(500<<10))),
		"silent connections":          connections(1000, proxy, nil, ""),
		"idle connections":            connections(1000, proxy, secure, "GET /"),
		"unfinished heads":            connections(200, proxy, secure, longHead+strings.Repeat("x", 900<<10)),
		"admin connections":           connections(1000, admin, nil, longHead+strings.Repeat("x", 8<<10)),
	}
}
