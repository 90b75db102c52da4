// Package request parses an HTTP request to the Kubernetes API once, into a typed value. It also defines Query, the
// canonical form of a read, by which the cache keys what it stores.
//
// It does no I/O, and neither authenticates nor answers a request. The JSON of Query, Resource and Saved is on disk, so
// their tags and the order of their fields must not change.
package request

import (
	"net/http"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// Verb is what a request does.
type Verb string

// The verbs. All but the last three are the API server's own.
const (
	Get              Verb = "get"
	List             Verb = "list"
	Watch            Verb = "watch"
	Create           Verb = "create"
	Update           Verb = "update"
	Patch            Verb = "patch"
	Delete           Verb = "delete"
	DeleteCollection Verb = "deletecollection"
	// Document reads /version, discovery or OpenAPI.
	Document Verb = "document"
	// Health reads /healthz, /livez or /readyz.
	Health Verb = "health"
	// Other is every other request, such as exec, logs, a proxy subresource or an unknown path.
	Other Verb = "other"
)

// IsRead reports whether the verb reads objects.
func (v Verb) IsRead() bool { return v == Get || v == List || v == Watch }

// Info is a parsed request.
type Info struct {
	Verb Verb
	// Query.Form is that of the client's preferred format.
	Query       Query
	Subresource string
	Options
	// Formats is the Accept header, in the client's order of preference.
	Formats []Format
	// UserAgent is the program's name from the User-Agent header, such as kubelet. Any client can claim any name.
	UserAgent string
	// Gzip is set if the client accepts a compressed response.
	Gzip bool
	// Upgrade is set if the client asks to switch protocols, as exec, attach and port-forward do. A watch over a
	// WebSocket is parsed as the plain one that ParseWebSocketWatch gives.
	Upgrade      bool
	Impersonated bool
	// Invalid, if set, is the error with which the API server would refuse the request.
	Invalid *apierrors.StatusError
	// Unsupported, if set, says why the answer can be neither stored nor given from the cache.
	Unsupported string

	// maxSelectors is the size above which the selectors are left out of Query.
	maxSelectors int
}

// maxSelectors bounds a request's two selectors together. Parsing them takes many times their size, and they are a
// part of their view's key, which stays in memory.
const maxSelectors = 64 << 10

// Parse never fails, because even a malformed request is relayed while the link is up. It sets Invalid or Unsupported
// instead.
func Parse(r *http.Request) *Info { return parse(r, maxSelectors) }

// Outline is Parse at a cost that does not grow with the selectors. A request that has any is Unsupported.
func Outline(r *http.Request) *Info { return parse(r, 0) }

func parse(r *http.Request, maxSelectors int) *Info {
	info := &Info{
		maxSelectors: maxSelectors,
		Verb:         Other,
		UserAgent:    programName(r.UserAgent()),
		Gzip:         acceptsGzip(r.Header.Get("Accept-Encoding")),
		Upgrade:      r.Header.Get("Upgrade") != "",
	}
	for name := range r.Header {
		if strings.HasPrefix(name, "Impersonate-") {
			info.Impersonated = true
		}
	}
	parts := strings.Split(strings.Trim(r.URL.Path, "/"), "/")
	for _, part := range parts {
		if !IsName(part) {
			return info
		}
	}
	switch {
	case info.Upgrade:
	case parts[0] == "api" && len(parts) > 2:
		info.parseResource(r, Resource{Version: parts[1]}, parts[2:])
	case parts[0] == "apis" && len(parts) > 3:
		info.parseResource(r, Resource{Group: parts[1], Version: parts[2]}, parts[3:])
	case r.Method != http.MethodGet:
	case parts[0] == "api", parts[0] == "apis", parts[0] == "version", parts[0] == "openapi":
		info.Verb = Document
	case parts[0] == "healthz", parts[0] == "livez", parts[0] == "readyz":
		info.Verb = Health
	}
	if info.Verb == Other || info.Verb == Document {
		// These have no options to parse, but the formats are needed to answer them with a Status.
		info.Formats = parseAccept(r.Header.Get("Accept"), Table)
	}
	return info
}

// parseResource reads the parts of the path that follow the group and version:
//
//	[watch/][namespaces/NAMESPACE/]PLURAL[/NAME[/SUBRESOURCE]]
func (info *Info) parseResource(r *http.Request, resource Resource, parts []string) {
	legacyWatch := parts[0] == "watch" && len(parts) > 1
	if legacyWatch {
		parts = parts[1:]
	}
	query := Query{Form: Whole}
	isNamespaceSubresource := len(parts) == 3 && (parts[2] == "status" || parts[2] == "finalize")
	if parts[0] == "namespaces" && len(parts) > 2 && !isNamespaceSubresource {
		query.Namespace, parts = parts[1], parts[2:]
	}
	resource.Plural = parts[0]
	query.Resource = resource
	if len(parts) > 1 {
		query.Name = parts[1]
	}
	if len(parts) > 2 {
		info.Subresource = strings.Join(parts[2:], "/")
	}
	info.Query = query
	info.Verb = resourceVerb(r.Method, query.Name != "")
	if info.Subresource != "" && (info.Verb == Get || strings.HasPrefix(info.Subresource, "proxy")) {
		info.Verb = Other
	}
	if legacyWatch && info.Verb.IsRead() {
		info.Verb = Watch
	}
	if info.Verb != Other {
		info.parseOptions(r)
	}
	if q := info.Query; !utf8.ValidString(r.URL.Path) || !utf8.ValidString(q.Name) || !utf8.ValidString(q.Fields) {
		info.Unsupported = "its path or selector is not UTF-8"
	}
	// The API server may route a path with an extra or an escaped slash differently from how it was parsed here.
	extraSlash := strings.HasSuffix(r.URL.Path, "/") || strings.HasPrefix(r.URL.Path, "//")
	if extraSlash || strings.Contains(strings.ToUpper(r.URL.RawPath), "%2F") {
		info.Unsupported = "its path is not in canonical form"
	}
}

// IsName reports whether s can be the name of an object, which must be usable as one segment of a path.
func IsName(s string) bool { return s != "" && s != "." && s != ".." && !strings.ContainsAny(s, "/%") }

func resourceVerb(method string, named bool) Verb {
	switch {
	case method == http.MethodGet && named:
		return Get
	case method == http.MethodGet:
		return List
	case method == http.MethodPost:
		return Create
	case method == http.MethodPut && named:
		return Update
	case method == http.MethodPatch && named:
		return Patch
	case method == http.MethodDelete && named:
		return Delete
	case method == http.MethodDelete:
		return DeleteCollection
	}
	return Other
}

// programName returns the start of a User-Agent, such as kubelet for kubelet/v1.34.3. It stops at the first character
// that might be unsafe in a log, a header or a terminal.
func programName(userAgent string) string {
	const maxLength = 64
	end := strings.IndexFunc(userAgent, func(c rune) bool {
		isAlnum := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9'
		return !isAlnum && c != '-' && c != '_' && c != '.'
	})
	if end < 0 {
		end = len(userAgent)
	}
	if end == 0 {
		return "unknown"
	}
	return strings.Clone(userAgent[:min(end, maxLength)])
}
