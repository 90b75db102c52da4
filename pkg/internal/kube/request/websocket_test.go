package request

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func handshake(t *testing.T, target string, headerPairs ...string) *http.Request {
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, target, nil)
	r.Header = http.Header{
		"Connection": {"keep-alive, Upgrade"}, "Upgrade": {"WebSocket"}, "Origin": {"https://localhost"},
		"Sec-Websocket-Key": {"key"}, "Sec-Websocket-Version": {"13"},
	}
	for i := 0; i < len(headerPairs); i += 2 {
		r.Header.Set(headerPairs[i], headerPairs[i+1])
	}
	return r
}

func TestOtherUpgradesAreLeftToTheAPIServer(t *testing.T) {
	const watch, token = "/api/v1/pods?watch=1", bearerProtocol + "c2VjcmV0"
	for name, r := range map[string]*http.Request{
		"a list":                 handshake(t, "/api/v1/pods"),
		"a log":                  handshake(t, "/api/v1/namespaces/a/pods/b/log?watch=1"),
		"exec":                   handshake(t, "/api/v1/namespaces/a/pods/b/exec?watch=1"),
		"a proxied watch":        handshake(t, "/api/v1/nodes/a/proxy/api/v1/pods?watch=1"),
		"SPDY":                   handshake(t, watch, "Upgrade", "SPDY/3.1"),
		"only CBOR":              handshake(t, watch, "Accept", "application/cbor"),
		"no key":                 handshake(t, watch, "Sec-Websocket-Key", ""),
		"a null origin":          handshake(t, watch, "Origin", "null"),
		"two tokens":             handshake(t, watch, protocolHeader, token+","+token),
		"a token in each place":  handshake(t, watch, protocolHeader, token+",a", "Authorization", "Bearer other"),
		"a token with a newline": handshake(t, watch, protocolHeader, bearerProtocol+"YQpi,a"),
	} {
		if _, ok := ParseWebSocketWatch(r); ok {
			t.Errorf("%s is taken for a watch", name)
		}
	}
}

func TestATokenInASubprotocolIsNeitherSavedNorEchoed(t *testing.T) {
	r := handshake(t, "/api/v1/pods?watch=1", protocolHeader, "events")
	r.Header.Add(protocolHeader, bearerProtocol+"c2VjcmV0")
	watch, ok := ParseWebSocketWatch(r)
	if !ok || watch.Plain.Header.Get("Authorization") != "Bearer secret" {
		t.Fatalf("got %+v, %t", watch.Plain, ok)
	}
	kept := fmt.Sprint(Save(Parse(watch.Plain), watch.Plain), watch.Handshake.Header)
	if strings.Contains(kept, "secret") || strings.Contains(kept, "c2VjcmV0") || !strings.Contains(kept, "events") {
		t.Errorf("got %s", kept)
	}
}
