package request

import (
	"net/http"
	"net/url"
	"regexp"
	"testing"
)

func parseTarget(t *testing.T, method, target string) *Info {
	t.Helper()
	u, err := url.ParseRequestURI(target)
	if err != nil {
		t.Fatal(err)
	}
	return Parse(&http.Request{Method: method, URL: u})
}

func TestVerbs(t *testing.T) {
	for _, c := range []struct {
		method, target string
		want           Verb
	}{
		{"GET", "/api/v1/pods", List},
		{"GET", "/api/v1/pods?watch=", Watch},
		{"GET", "/api/v1/pods?watch=False", List},
		{"GET", "/api/v1/watch/namespaces/a/pods/b", Watch},
		{"GET", "/api/v1/namespaces/a", Get},
		{"GET", "/api/v1/namespaces/a/pods/b/log", Other},
		{"POST", "/api/v1/nodes/a/proxy/x", Other},
		{"PUT", "/api/v1/namespaces/a/finalize", Update},
		{"DELETE", "/apis/g/v1/namespaces/a/things", DeleteCollection},
		{"GET", "/api/v1/namespaces/a/pods/../secrets", Other},
		{"GET", "/apis/g/v1", Document},
		{"GET", "/readyz/etcd", Health},
	} {
		if got := parseTarget(t, c.method, c.target).Verb; got != c.want {
			t.Errorf("%s %s is %s, want %s", c.method, c.target, got, c.want)
		}
	}
}

func TestSpellingIsNoPartOfTheKey(t *testing.T) {
	for a, b := range map[string]string{
		"/api/v1/pods?labelSelector=b=2,a==1&limit=500":       "/api/v1/pods?labelSelector=a+in+(1),b=2&watch=1&timeoutSeconds=3",
		"/api/v1/nodes?fieldSelector=metadata.name==n":        "/api/v1/nodes/n",
		"/api/v1/pods?fieldSelector=b!=2,a=1&labelSelector=+": "/api/v1/watch/pods?fieldSelector=a==1,b!=2,a=1",
	} {
		if x, y := parseTarget(t, "GET", a).Query, parseTarget(t, "GET", b).Query; x != y {
			t.Errorf("%#v differs from %#v", x, y)
		}
	}
}

func TestWhatMayNarrowAnAnswerIsNeverIgnored(t *testing.T) {
	for _, target := range []string{
		"/api/v1/pods?shardSelector=x", "/api/v1/pods?labelSelector=a=(", "/api/v1/pods?fieldSelector=a", "/api/v1/pods?labelSelector=a;b",
		"/api/v1/watch/nodes/n?labelSelector=a", "/api/v1/namespaces/a%2Fpods", "/api/v1/pods?resourceVersion=x",
	} {
		if info := parseTarget(t, "GET", target); info.Verb.IsRead() && info.Invalid == nil && info.Unsupported == "" {
			t.Errorf("%s passes for %s", target, info.Query)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add("GET", "/api/v1/namespaces/a/pods?labelSelector=a&limit=5&resourceVersion=3", "application/json;as=Table;v=v1;g=meta.k8s.io,*/*", "kubelet/v1")
	f.Add("GET", "/apis/g/v1/watch/things/x?sendInitialEvents=true", "application/vnd.kubernetes.protobuf;q=0.5,;=,/", "\x1b[0m")
	f.Add("PATCH", "/api/v1/namespaces/a/status?dryRun=All", "", "")
	safe := regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`)
	f.Fuzz(func(t *testing.T, method, target, accept, userAgent string) {
		u, err := url.ParseRequestURI(target)
		if err != nil {
			return
		}
		header := http.Header{"Accept": {accept}, "User-Agent": {userAgent}}
		info := Parse(&http.Request{Method: method, URL: u, Header: header})
		if !safe.MatchString(info.UserAgent) {
			t.Fatalf("user agent %q is not safe to log", info.UserAgent)
		}
		q := info.Query
		// These two words are part of the path's own grammar.
		if info.Verb != List || info.Invalid != nil || info.Unsupported != "" || q.Resource.Plural == "watch" || q.Resource.Plural == "namespaces" {
			return
		}
		values := url.Values{"labelSelector": {q.Labels}, "fieldSelector": {q.FieldSelector()}, "includeObject": u.Query()["includeObject"]}
		if again := Parse(&http.Request{Method: method, URL: &url.URL{Path: q.Path(), RawQuery: values.Encode()}, Header: header}); again.Query != q {
			t.Fatalf("a relist of %#v would ask for %#v", q, again.Query)
		}
	})
}
