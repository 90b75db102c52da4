package integration

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/holdfast-edge/holdfast/test/env"
)

// Values of Accept.
const (
	asJSON         = "application/json"
	asYAML         = "application/yaml"
	asProtobuf     = "application/vnd.kubernetes.protobuf"
	asTable        = asJSON + ";as=Table;g=meta.k8s.io;v=v1"
	toMetadata     = ";as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
	toMetadataList = ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
)

var encodings = map[string]string{"json": asJSON, "protobuf": asProtobuf}

// client sends exactly the requests that it is told to: no retries, no
// negotiation. Its modifiers return a copy.
type client struct {
	t         *testing.T
	url       string
	transport http.RoundTripper
	header    http.Header
}

func newClient(t *testing.T, endpoint env.Endpoint, credential env.Credential) client {
	t.Helper()
	transport, err := endpoint.Transport(credential)
	check(t, err)
	t.Cleanup(transport.CloseIdleConnections)
	c := client{t: t, url: endpoint.URL, transport: transport, header: http.Header{}}.accepting(asJSON).named("test/v1")
	if credential.Token != "" {
		c = c.with("Authorization", "Bearer "+credential.Token)
	}
	return c
}

func (c client) with(header, value string) client {
	c.header = c.header.Clone()
	c.header.Set(header, value)
	return c
}

func (c client) accepting(accept string) client { return c.with("Accept", accept) }
func (c client) named(userAgent string) client  { return c.with("User-Agent", userAgent) }

func (c client) open(ctx context.Context, method, path string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header = c.header.Clone()
	if body != nil && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", asJSON)
	}
	return c.transport.RoundTrip(request)
}

// try may be called from any goroutine.
func (c client) try(method, path string, body []byte) (*response, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	raw, err := c.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer raw.Body.Close()
	var reader io.Reader = raw.Body
	if raw.Header.Get("Content-Encoding") == "gzip" {
		if reader, err = gzip.NewReader(reader); err != nil {
			return nil, err
		}
	}
	r := &response{t: c.t, request: method + " " + path + " as " + c.header.Get("Accept"), code: raw.StatusCode, header: raw.Header}
	r.body, err = io.ReadAll(reader)
	return r, err
}

func (c client) do(method, path string, body []byte) *response {
	c.t.Helper()
	r, err := c.try(method, path, body)
	check(c.t, err)
	return r
}

func (c client) get(path string) *response {
	c.t.Helper()
	return c.do(http.MethodGet, path, nil)
}

func (c client) delete(path string) *response {
	c.t.Helper()
	return c.do(http.MethodDelete, path, nil)
}

func (c client) send(method, path string, object runtime.Object) *response {
	c.t.Helper()
	return c.do(method, path, marshal(c.t, object))
}

func marshal(t *testing.T, object runtime.Object) []byte {
	t.Helper()
	body, err := json.Marshal(object)
	check(t, err)
	return body
}

func (c client) post(path string, object runtime.Object) *response {
	c.t.Helper()
	return c.send(http.MethodPost, path, object)
}

func (c client) patch(path, mergePatch string) *response {
	c.t.Helper()
	return c.with("Content-Type", "application/merge-patch+json").do(http.MethodPatch, path, []byte(mergePatch))
}

// warm reads a path that upstream must answer with 200.
func (c client) warm(path string) *response {
	c.t.Helper()
	return c.get(path).wantLive(http.StatusOK)
}

// cached reads a path that the cache must answer with 200.
func (c client) cached(path string) *response {
	c.t.Helper()
	return c.get(path).wantCached(http.StatusOK)
}

// await reads a path until it gives the code: authorizers and CRDs take effect a moment late.
func (c client) await(path string, code int) {
	c.t.Helper()
	eventually(c.t, func() error { return c.get(path).hasCode(code) })
}

// awaitLive reads a path until upstream answers it with 200.
func (c client) awaitLive(path string) {
	c.t.Helper()
	eventually(c.t, func() error {
		if r := c.get(path); r.fromCache() || r.code != http.StatusOK {
			return fmt.Errorf("want a 200 from upstream, got %v", r)
		}
		return nil
	})
}

// pages follows continue tokens until a page has none, or is an error.
func (c client) pages(path string) []*response {
	c.t.Helper()
	const maxPages = 200
	pages := []*response{c.get(path)}
	for range maxPages {
		last := pages[len(pages)-1]
		if last.code != http.StatusOK || last.continueToken() == "" {
			return pages
		}
		pages = append(pages, c.get(query(path, "continue", last.continueToken(), "resourceVersion", "", "resourceVersionMatch", "")))
	}
	c.t.Fatalf("%s has more than %d pages", path, maxPages)
	return nil
}

// query sets parameters, given as names and values in turn. An empty value removes one.
func query(path string, pairs ...string) string {
	path, rawQuery, _ := strings.Cut(path, "?")
	values, _ := url.ParseQuery(rawQuery)
	for i := 0; i+1 < len(pairs); i += 2 {
		values.Del(pairs[i])
		if pairs[i+1] != "" {
			values.Set(pairs[i], pairs[i+1])
		}
	}
	return strings.TrimSuffix(path+"?"+values.Encode(), "?")
}

func labelled(path, selector string) string { return query(path, "labelSelector", selector) }
func byName(path, name string) string       { return query(path, "fieldSelector", "metadata.name="+name) }

func exactly(path, rv string) string {
	return query(path, "resourceVersion", rv, "resourceVersionMatch", "Exact")
}
