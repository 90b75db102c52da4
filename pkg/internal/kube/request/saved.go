package request

import (
	"bytes"
	"context"
	"net/http"
)

// Saved is a request without its credential, in a form that can be stored and replayed.
type Saved struct {
	Method string `json:"method"`
	// URI is the path and the query.
	URI         string `json:"uri"`
	UserAgent   string `json:"product,omitempty"`
	Accept      string `json:"accept,omitempty"`
	Upgrade     string `json:"upgrade,omitempty"`
	ContentType string `json:"contentType,omitempty"`
	Body        []byte `json:"body,omitempty"`
}

// Save returns the request as its client would send it after a restart. It drops the timeouts, which informers
// randomize, and turns the resourceVersion of a GET, a list or a WatchList into 0. The caller adds the body, if any.
func Save(info *Info, r *http.Request) Saved {
	target := *r.URL
	parameters := target.Query()
	parameters.Del("timeout")
	parameters.Del("timeoutSeconds")
	if info.RV != 0 && (info.Verb != Watch || info.WatchList) {
		parameters.Set("resourceVersion", "0")
		if info.Verb == List {
			parameters.Del("resourceVersionMatch")
		}
	}
	target.RawQuery = parameters.Encode()
	return Saved{
		Method: r.Method, URI: target.RequestURI(), UserAgent: info.UserAgent,
		Accept: r.Header.Get("Accept"), Upgrade: r.Header.Get("Upgrade"), ContentType: r.Header.Get("Content-Type"),
	}
}

// HTTP rebuilds the request, to be parsed or handled in this process.
func (s Saved) HTTP(ctx context.Context) (*http.Request, error) {
	r, err := http.NewRequestWithContext(ctx, s.Method, "https://localhost"+s.URI, bytes.NewReader(s.Body))
	if err != nil {
		return nil, err
	}
	headers := map[string]string{
		"User-Agent": s.UserAgent, "Accept": s.Accept, "Upgrade": s.Upgrade, "Content-Type": s.ContentType,
	}
	for name, value := range headers {
		if value != "" {
			r.Header.Set(name, value)
		}
	}
	return r, nil
}

// Size returns roughly how many bytes the request takes in memory.
func (s Saved) Size() int {
	return len(s.URI) + len(s.Accept) + len(s.Upgrade) + len(s.ContentType) + len(s.Body)
}

// Rehearsal is the result of a dry run by holdfast check: the answer that a request would get offline.
type Rehearsal struct {
	Code int
	// Why is the reason for a 503.
	Why string
	// Object is the body of the answer to a GET.
	Object []byte
}
