package integration

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

// A client's frames have a mask, which here is zero.
const (
	pingFrame     = "\x89\x82\x00\x00\x00\x00hi"
	textFrame     = "\x81\x82\x00\x00\x00\x00hi"
	closeFrame    = "\x88\x82\x00\x00\x00\x00\x03\xe9"
	unmaskedFrame = "\x81\x02hi"
	normalClosure = "\x88\x02\x03\xe8"
)

// asFabric8 and fabric8Watch make the request of the fabric8 Java client.
func (c client) asFabric8() client {
	return c.named("fabric8-kubernetes-client/7.4.1").without("Accept")
}

func fabric8Watch(path, rv string) string {
	return query(watching(path, rv), "allowWatchBookmarks", "true", "timeoutSeconds", "600")
}

func TestWebSocketWatchIsTheAPIServersByteForByte(t *testing.T) {
	t.Parallel()
	f := start(t)
	reader := f.addReader("reader")
	m := f.addMice("shallow")
	mice := m.in("v1", f.ns)
	rv, miceRV := f.operator.warm(f.configMaps()).rv(), f.operator.warm(mice).rv()
	f.put("a", `"}}`+"\n\\")
	f.putLarge(1, 900<<10)
	f.remove("large-0")
	f.put("a", "second")
	// A timeout would cut these events short on a busy machine. So the client closes once it has seen this in the last.
	const theEnd, closeAtTheEnd = "the-end", "close at the end"
	latest := f.direct.patch(f.configMap("a"), `{"metadata":{"labels":{"`+theEnd+`":""}}}`).want(http.StatusOK).rv()
	deep := m.new("deep")
	for range nestingLimit {
		deep.Object["spec"] = []any{deep.Object["spec"]}
	}
	f.create(mice, deep)
	f.create(mice, m.new(theEnd))

	changes, quiet := watching(f.configMaps(), rv), watching(f.configMaps(), latest)
	header := func(name, value string) func(client) client {
		return func(c client) client { return c.with(name, value) }
	}
	token := bearerProtocol(reader.Token)
	const upgraded = http.StatusSwitchingProtocols
	type comparison struct {
		as   env.Credential
		edit func(client) client
		path string
		// frames are sent after the upgrade. The answer must have the code, and contain the text.
		frames string
		code   int
		text   string
	}
	admin, nobody := f.cluster.Admin, env.Credential{}
	cases := map[string]comparison{
		"fabric8":         {reader, client.asFabric8, changes, closeAtTheEnd, upgraded, "DELETED"},
		"protobuf":        {admin, header("Accept", asProtobuf), changes, closeAtTheEnd, upgraded, "DELETED"},
		"metadata":        {admin, header("Accept", asProtobuf+toMetadata), changes, closeAtTheEnd, upgraded, "PartialObjectMetadata"},
		"gzip":            {admin, header("Accept-Encoding", "gzip"), changes, closeAtTheEnd, upgraded, "DELETED"},
		"deflate":         {admin, header("Sec-WebSocket-Extensions", "permessage-deflate"), changes, closeAtTheEnd, upgraded, "DELETED"},
		"impersonated":    {admin, header("Impersonate-User", "system:serviceaccount:"+f.ns+":reader"), changes, closeAtTheEnd, upgraded, "DELETED"},
		"initial events":  {admin, nil, watching(f.configMaps(), ""), closeAtTheEnd, upgraded, "second"},
		"the older path":  {admin, nil, "/api/v1/watch/namespaces/" + f.ns + "/configmaps/a", closeAtTheEnd, upgraded, "second"},
		"deeply nested":   {admin, nil, watching(mice, miceRV), closeAtTheEnd, upgraded, "deep"},
		"timeout":         {admin, nil, query(quiet, "timeoutSeconds", "2"), "", upgraded, normalClosure},
		"ping and close":  {admin, nil, quiet, textFrame + pingFrame + closeFrame, upgraded, "\x8a\x02hi" + normalClosure},
		"unmasked frame":  {admin, nil, quiet, unmaskedFrame, upgraded, "\x88\x02\x03\xea"},
		"a subprotocol":   {admin, header(protocolHeader, "any"), quiet, closeFrame, upgraded, normalClosure},
		"token first":     {nobody, header(protocolHeader, token+", any"), changes, closeAtTheEnd, upgraded, "DELETED"},
		"token last":      {nobody, header(protocolHeader, "any,"+token), quiet, closeFrame, upgraded, normalClosure},
		"token alone":     {nobody, header(protocolHeader, token), quiet, "", http.StatusUnauthorized, "Status"},
		"wrong token":     {nobody, header(protocolHeader, bearerProtocol("wrong")+",any"), quiet, "", http.StatusUnauthorized, "Status"},
		"malformed token": {nobody, header(protocolHeader, token+"!,any"), quiet, "", http.StatusUnauthorized, "Status"},
		"no credential":   {nobody, nil, quiet, "", http.StatusForbidden, "system:anonymous"},
		"forbidden":       {reader, nil, watching("/api/v1/nodes", ""), "", http.StatusForbidden, "Status"},
		"bad selector":    {admin, nil, labelled(quiet, "a=("), "", http.StatusBadRequest, "Status"},
		"YAML":            {admin, header("Accept", asYAML), quiet, "", http.StatusNotAcceptable, "Status"},
		"two protocols":   {admin, header(protocolHeader, "one,two"), quiet, "", http.StatusBadRequest, ""},
		"old version":     {admin, header("Sec-WebSocket-Version", "8"), quiet, "", http.StatusBadRequest, ""},
		"no origin":       {admin, func(c client) client { return c.without("Origin") }, quiet, "", http.StatusForbidden, ""},
	}
	compare := func(t *testing.T, c comparison) {
		ask := func(server env.Endpoint) transcript {
			caller := newClient(t, server, c.as).upgrading()
			if c.edit != nil {
				caller = c.edit(caller)
			}
			if c.frames == closeAtTheEnd {
				return caller.converseAfter(theEnd, c.path, closeFrame)
			}
			return caller.converse(c.path, c.frames)
		}
		want := ask(f.cluster.Endpoint)
		if want.Code != c.code || !strings.Contains(want.Bytes, c.text) {
			t.Fatalf("the API server answers %d %.500q", want.Code, want.Bytes)
		}
		got := ask(f.holdfast.Endpoint)
		if got.Bytes != want.Bytes {
			same := 0
			for same < min(len(got.Bytes), len(want.Bytes)) && got.Bytes[same] == want.Bytes[same] {
				same++
			}
			t.Fatalf("after %d equal bytes, got %.200q, want %.200q", same, got.Bytes[same:], want.Bytes[same:])
		}
		wantEqual(t, "the answer", got, want)
	}
	// Parallel subtests would wait their turn behind other tests, for longer than the API server keeps these events.
	var running sync.WaitGroup
	for name, c := range cases {
		running.Go(func() { t.Run(name, func(t *testing.T) { compare(t, c) }) })
	}
	running.Wait()
}

func TestWebSocketWatchIsRecordedAndHeld(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(client) client{
		"fabric8":  client.asFabric8,
		"protobuf": func(c client) client { return c.accepting(asProtobuf) },
	}, func(t *testing.T, edit func(client) client) {
		// With no repair, only the watch can bring the deletion.
		f := start(t, "--controllers=*,-cache-repair")
		c := edit(f.as(f.addReader("java")))
		f.putAll("gone", "kept")
		live := c.watchOverWebSocket(fabric8Watch(f.configMaps(), c.warm(f.configMaps()).rv()))
		f.remove("gone")
		rv := live.want(watch.Deleted, "gone").Object.GetResourceVersion()
		f.cut()
		live.wantEnd(patience)

		c.cached(f.configMaps()).wantNames("kept")
		first := c.watchOverWebSocket(fabric8Watch(f.configMaps(), rv))
		wantEqual(t, sourceHeader, first.header.Get(sourceHeader), "cache")
		first.wantHeld()
		f.restart()
		first.wantEnd(patience)

		c.cached(f.configMaps()).wantNames("kept")
		resumed := c.watchOverWebSocket(fabric8Watch(f.configMaps(), rv))
		unversioned := c.watchOverWebSocket(fabric8Watch(f.configMaps(), ""))
		unversioned.want(watch.Added, "kept")
		list := c.watchOverWebSocket(streamed(f.configMaps()))
		got, _ := list.initial()
		wantEqual(t, "the streamed list", got, f.oracle(c).streamList(f.configMaps()))
		if e := c.watchOverWebSocket(watching(f.configMaps(), "1")).next(); !e.isGone() {
			t.Fatalf("want a 410 for a version from before the list, got %v", e)
		}
		c.watchOverWebSocket(query(watching(f.configMaps(), rv), "timeoutSeconds", "1")).wantEnd(patience)
		unknown := c.upgrading().converse(watching(f.path("secrets"), ""), "")
		wantEqual(t, "the status of a watch that was never stored", unknown.Code, http.StatusServiceUnavailable)

		f.put("new", "first")
		resumed.wantHeld()
		f.reconnect()
		for _, s := range []*stream{resumed, unversioned, list} {
			s.wantEnd(patience)
		}
		c.watchOverWebSocket(fabric8Watch(f.configMaps(), rv)).want(watch.Added, "new")
	})
}

func TestTokenInASubprotocolIsTheSameCaller(t *testing.T) {
	t.Parallel()
	f := start(t)
	reader, other := f.addReader("reader"), f.addReader("other")
	browser := func(as env.Credential) client {
		return f.as(env.Credential{}).with(protocolHeader, bearerProtocol(as.Token)+", events")
	}
	f.as(other).whoAmI()
	f.putLarge(2, 400<<10)
	want, _ := browser(reader).watchOverWebSocket(streamed(f.configMaps())).initial()
	f.cut()
	f.restart()

	f.as(reader).cached(f.configMaps()).wantNames("large-0", "large-1")
	held := browser(reader).watchOverWebSocket(streamed(f.configMaps()))
	wantEqual(t, "the subprotocol", held.header.Values(protocolHeader), []string{"events"})
	got, _ := held.initial()
	wantEqual(t, "the streamed list", got, want)
	for _, stranger := range []client{browser(other), browser(env.Credential{Token: "wrong"}), f.as(env.Credential{})} {
		wantEqual(t, "another caller's status", stranger.upgrading().converse(streamed(f.configMaps()), "").Code, http.StatusServiceUnavailable)
	}
	for _, spelling := range []string{reader.Token, strings.TrimPrefix(bearerProtocol(reader.Token), bearerProtocol(""))} {
		if strings.Contains(f.holdfast.Log(), spelling) {
			t.Fatal("the token is in the log")
		}
	}
}

func TestWebSocketWatchesCountTowardsTheLimit(t *testing.T) {
	t.Parallel()
	f := start(t)
	greedy := f.as(f.addReader("greedy"))
	path := watching(f.configMaps(), greedy.warm(f.configMaps()).rv())
	f.cut()
	for range watchLimit - 1 {
		greedy.leaveUnread(path)
	}
	last := greedy.watchOverWebSocket(path)
	another := func() int { return greedy.upgrading().converse(path, closeFrame).Code }
	wantEqual(t, "the status past the limit", another(), http.StatusTooManyRequests)
	last.close()
	eventually(t, func() error { return equal("the status", another(), http.StatusSwitchingProtocols) })
}

func TestCheckRehearsesAWebSocketWatch(t *testing.T) {
	t.Parallel()
	f := startHealthy(t)
	agent := f.addAgent(asNetworkAgent)
	agent.startContainer(func() { agent.watchOverWebSocket(streamed(f.configMaps())).initial() })
	f.wantCheck(clean)
	f.ask("cache purge --client agent --resource configmaps").wantSuccess(t)
	f.wantCheck(doomed, "WATCH "+f.configMaps())
}

func TestConsoleWatchesOverAWebSocket(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.operator.warm(f.configMaps())
	_, console := f.openConsole("")
	token := strings.TrimPrefix(console.header.Get("Authorization"), "Bearer ")
	browser := console.without("Authorization").with(protocolHeader, bearerProtocol(token)+",events")
	browser.watchOverWebSocket(watching(f.configMaps(), "")).want(watch.Added, "a")
}
