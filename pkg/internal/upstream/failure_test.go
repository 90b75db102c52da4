package upstream

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"time"
)

// These tests hold the rule that only a failure of the link is an OfflineError, since only that may reach the cache.

func TestACallersOwnFaultSaysNothingOfTheServer(t *testing.T) {
	malformed := func() io.Reader {
		return io.MultiReader(strings.NewReader("{"), iotest.ErrReader(errors.New("invalid byte in chunk length")))
	}
	for name, spoil := range map[string]func(*http.Request){
		"malformed body": func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(malformed()), -1 },
		"short body":     func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(malformed()), 2 },
		"short body that is too large to keep": func(r *http.Request) {
			r.Body, r.ContentLength = io.NopCloser(malformed()), 2*maxKeptBody
		},
		"invalid header":  func(r *http.Request) { r.Header.Set("X-Note", "a\x00b") },
		"invalid trailer": func(r *http.Request) { r.Trailer = http.Header{"X Note": nil} },
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				// A server may well answer requests while its /readyz fails. A probe would take it out of use.
				f.failReadyz()
				f.handle(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
				req := f.request(http.MethodGet, nil)
				spoil(req)
				f.wantOtherError(f.do(req, Read))
			})
		})
	}
}

func TestAFailedRequestToAReadyServerIsNoOutage(t *testing.T) {
	for name, fail := range map[string]func(*fixture){
		"reset stream":                 func(f *fixture) { f.handle(resetStream) },
		"reset stream within the body": func(f *fixture) { f.handle(afterFirstByte(resetStream)) },
		"reset connection":             func(f *fixture) { f.handle(func(http.ResponseWriter, *http.Request) { f.reset() }) },
		"reset connection within the body": func(f *fixture) {
			f.handle(afterFirstByte(func(http.ResponseWriter, *http.Request) { f.reset() }))
		},
		"balancer's 502 for this request alone": func(f *fixture) { f.handle(answerAsMiddlebox(http.StatusBadGateway)) },
		"redirect for this request alone":       func(f *fixture) { f.handle(answerAsMiddlebox(http.StatusFound)) },
		"no file descriptor left":               func(f *fixture) { f.failDials(syscall.EMFILE) },
		"balancer refuses more connections": func(f *fixture) {
			f.warm()
			f.failDials(syscall.ECONNREFUSED)
			f.credential = Credential{Token: "needs-another-connection"}
		},
		"balancer queues more connections": func(f *fixture) {
			f.warm()
			f.set(func() { f.stallDials = true })
			f.credential = Credential{Token: "needs-another-connection"}
		},
	} {
		for kindName, kind := range map[string]Kind{"read": Read, "watch": Watch, "write": Write} {
			t.Run(name+"/"+kindName, func(t *testing.T) {
				overBothProtocols(t, func(f *fixture) {
					fail(f)
					f.wantOtherError(f.do(f.request(http.MethodGet, nil), kind))
				})
			})
		}
	}
}

func TestAFailedRequestIsNoOutageBecauseAnotherServerIsDown(t *testing.T) {
	setup{twoServers: true}.run(t, func(f *fixture) {
		f.handle(resetStream)
		f.second.die()
		err := f.get()
		if _, offline := errors.AsType[*OfflineError](err); offline || err == nil || !f.pool.IsOnline() {
			f.t.Errorf("got %#v; online: %v", err, f.pool.IsOnline())
		}
	})
}

func TestCallersThatBreakSharedConnectionsCannotFailTheProbe(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.handle(resetStream)
		// Each probe is joined by a caller's request, which takes the probe down with it if they share a connection.
		f.set(func() {
			f.readyz = func(_ http.ResponseWriter, probe *http.Request) {
				shared := false
				f.handle(func(_ http.ResponseWriter, r *http.Request) { f.set(func() { shared = r.TLS == probe.TLS }) })
				_ = f.get()
				f.handle(resetStream)
				f.mu.Lock()
				defer f.mu.Unlock()
				if shared {
					panic(http.ErrAbortHandler)
				}
			}
		})
		f.wantOtherError(f.do(f.request(http.MethodPost, nil), Write))
	})
}

func TestAnOversizedHeaderSaysNothingOfTheServer(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.failReadyz()
		// By the first answer, the server has said what size it accepts.
		f.warm()
		req := f.request(http.MethodGet, nil)
		req.Header.Set("X-Note", strings.Repeat("a", 2*http.DefaultMaxHeaderBytes))
		f.wantOtherError(f.do(req, Read))
	})
}

func TestARefusedClientCertificateIsNoOutage(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, whose := range []string{"a caller's", "the node's", "every"} {
			t.Run(tls.VersionName(version)+"/"+whose, func(t *testing.T) {
				overBothProtocols(t, func(f *fixture) {
					if whose == "a caller's" {
						f.credential = Credential{Certificate: newCertificate(f.t)}
					}
					f.set(func() {
						f.roundTrip, f.maxTLSVersion = 20*time.Millisecond, version
						f.refuses = func(presented []*x509.Certificate) bool {
							return whose == "every" || slices.ContainsFunc(presented, f.credential.Certificate.Leaf.Equal)
						}
					})
					f.wantOtherError(f.get())
				})
			})
		}
	}
}

func TestAFailedWriteIsAnOutageOnlyIfEveryServerIsDown(t *testing.T) {
	for _, bothDown := range []bool{false, true} {
		setup{twoServers: true}.run(t, func(f *fixture) {
			f.handle(func(http.ResponseWriter, *http.Request) { f.die() })
			if bothDown {
				f.second.die()
			}
			err := f.do(f.request(http.MethodPost, nil), Write)
			if _, offline := errors.AsType[*OfflineError](err); err == nil || offline != bothDown {
				f.t.Errorf("both down: %v; got %#v", bothDown, err)
			}
		})
	}
}
