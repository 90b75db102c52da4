// Package request parses an HTTP request to the Kubernetes API once, into a typed value.
package request

import (
	"net/http"
	"strings"
	"unicode/utf8"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Verb is what a request does.
type Verb string

// The verbs. Those of resources are the API server's own.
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
	// Other is relayed and nothing more: exec, logs, proxies and unknown paths.
	Other Verb = "other"
)

// IsRead reports whether the verb reads objects.
func (v Verb) IsRead() bool { return v == Get || v == List || v == Watch }

// Info is a parsed request.
type Info struct {
	Verb Verb
	// Query's form is the one that the client likes best.
	Query       Query
	Subresource string
	Options
	// Formats is what the client accepts, best first.
	Formats []Format
	// UserAgent is that header up to its first slash, such as kubelet. It proves nothing.
	UserAgent    string
	Gzip         bool
	Upgrade      bool
	Impersonated bool
	// Invalid is why the API server would refuse the request.
	Invalid *apierrors.StatusError
	// Unsupported is why the answer can be neither stored nor given from the cache.
	Unsupported string
}

// Parse never fails: online even a malformed request is upstream's to answer.
func Parse(r *http.Request) *Info {
	info := &Info{
		Verb:      Other,
		UserAgent: productName(r.UserAgent()),
		Gzip:      acceptsGzip(r.Header.Get("Accept-Encoding")),
		Upgrade:   r.Header.Get("Upgrade") != "",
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
		// They have no options, but may be answered with a Status.
		info.Formats = parseAccept(r.Header.Get("Accept"), Table)
	}
	return info
}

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
	// A path with a trailing or an escaped slash may name another route upstream.
	if strings.HasSuffix(r.URL.Path, "/") || strings.HasPrefix(r.URL.Path, "//") || strings.Contains(strings.ToUpper(r.URL.RawPath), "%2F") {
		info.Unsupported = "its path is not in canonical form"
	}
}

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

// FormOf returns the form of a response of the given type, if it can be stored.
func (info *Info) FormOf(t wire.Type) (Form, bool) {
	for _, form := range []Form{Whole, Metadata, info.tableForm()} {
		if info.Query.In(form).IsAnsweredBy(t) {
			// Bare rows do not say which objects they stand for.
			return form, !form.IsTable() || !info.BareRows
		}
	}
	return "", false
}

// StatusFormat returns the format in which the client is told of errors. The
// API server passes over the clauses that ask for a Table or for metadata.
func (info *Info) StatusFormat() Format {
	for _, format := range info.Formats {
		if format.Form == Whole {
			return format
		}
	}
	return Format{Encoding: wire.JSON, Form: Whole}
}

// Encoding returns the encoding that the client likes best.
func (info *Info) Encoding() wire.Encoding {
	if len(info.Formats) == 0 {
		return wire.JSON
	}
	return info.Formats[0].Encoding
}

const maxProduct = 64

// productName keeps to characters that are safe in a log, a header and a terminal.
func productName(userAgent string) string {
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
	return strings.Clone(userAgent[:min(end, maxProduct)])
}

func acceptsGzip(header string) bool {
	for coding := range strings.SplitSeq(header, ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
