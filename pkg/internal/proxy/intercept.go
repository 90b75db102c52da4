package proxy

import (
	"bytes"
	"io"
	"net/http"
)

// chooseInterceptor must be called before the request is sent, since it may read the body.
func (x *exchange) chooseInterceptor() Interceptor {
	for _, interceptor := range x.proxy.Interceptors {
		if !interceptor.Intercepts(&x.Call) {
			continue
		}
		if x.Verb.IsWrite() && x.Body == nil {
			x.readBody()
		}
		return interceptor
	}
	return nil
}

func (x *relayed) roundTrip(req *http.Request) (*http.Response, error) {
	if x.interceptor == nil {
		return x.proxy.Pool.Do(req, x.caller.Credential, x.route.kind)
	}
	return x.interceptor.RoundTrip(&x.Call, func(body []byte) (*http.Response, error) {
		out := req
		if body != nil {
			out = req.Clone(req.Context())
			out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
			out.Body, out.ContentLength, out.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
			out.Header.Del("Content-Length")
		}
		return x.proxy.Pool.Do(out, x.caller.Credential, x.route.kind)
	})
}
