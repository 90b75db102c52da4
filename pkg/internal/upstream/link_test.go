package upstream

import (
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// The bounds that docs/offline.md promises.
const (
	answerBound   = 5 * time.Second
	recoveryBound = 15 * time.Second
	atOnce        = 10 * time.Millisecond
)

func overBothProtocols(t *testing.T, test func(*fixture)) {
	t.Run("HTTP2", func(t *testing.T) { setup{}.run(t, test) })
	t.Run("HTTP1", func(t *testing.T) { setup{http1: true}.run(t, test) })
}

func TestASilentCutIsAnsweredWithinFiveSeconds(t *testing.T) {
	for name, cut := range map[string]func(*fixture){
		"with no connection": func(f *fixture) { f.drop() },
		"with an idle connection": func(f *fixture) {
			f.warm()
			f.drop()
		},
		"as the idle ping is about to time out": func(f *fixture) {
			f.warm()
			f.drop()
			time.Sleep(idlePingAfter + idlePingTimeout - 3*time.Second)
		},
		"within the body": func(f *fixture) {
			f.handle(afterFirstByte(func(http.ResponseWriter, *http.Request) { f.drop() }))
		},
		"after a reset": func(f *fixture) {
			f.handle(afterFirstByte(func(http.ResponseWriter, *http.Request) {
				f.drop()
				f.reset()
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				cut(f)
				f.wantOffline(answerBound, f.get)
				f.wantOffline(0, f.get)
			})
		})
	}
}

func TestADeadServerIsNoticedAtOnce(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		for _, inBody := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, within the body: %v", method, inBody), func(t *testing.T) {
				overBothProtocols(t, func(f *fixture) {
					die := func(http.ResponseWriter, *http.Request) { f.die() }
					if inBody {
						die = afterFirstByte(die)
					}
					f.handle(die)
					kind := map[string]Kind{http.MethodGet: Read, http.MethodPost: Write}[method]
					offline := f.offlineError(atOnce, func() error { return f.do(f.request(method, nil), kind) })
					if !offline.Sent || f.pool.IsOnline() {
						f.t.Errorf("sent: %v, online: %v", offline.Sent, f.pool.IsOnline())
					}
				})
			})
		}
	}
}

func TestThreeSecondRoundTripsStayOnline(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.set(func() { f.roundTrip = 3 * time.Second })
		for range 3 {
			must(f.t, f.get())
			time.Sleep(20 * time.Second)
		}
		f.handle(func(http.ResponseWriter, *http.Request) { f.reset() })
		f.wantOtherError(f.do(f.request(http.MethodPost, nil), Write))
	})
}

func TestASlowButReadyServerStaysOnline(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.handle(func(http.ResponseWriter, *http.Request) { time.Sleep(50 * time.Second) })
		must(f.t, f.get())
		f.wantNoOutage()
	})
}

func TestAServerThatIsNotReadyIsUnavailableOnceARequestSuffers(t *testing.T) {
	for name, handler := range map[string]http.HandlerFunc{
		"stall": hang, "500": answerWith(http.StatusInternalServerError), "reset stream": resetStream,
	} {
		t.Run(name, func(t *testing.T) {
			overBothProtocols(t, func(f *fixture) {
				f.failReadyz()
				must(f.t, f.get())
				f.handle(handler)
				f.wantOffline(answerBound, f.get)
			})
		})
	}
}

func TestARestoredLinkIsNoticedWithinFifteenSeconds(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 3 * time.Second} {
		for _, outage := range []time.Duration{0, 3 * time.Second, 17 * time.Second, 10 * time.Minute} {
			t.Run(fmt.Sprintf("round trip %v, outage %v", roundTrip, outage), func(t *testing.T) {
				setup{}.run(t, func(f *fixture) {
					f.warm()
					f.drop()
					f.wantOffline(answerBound, f.get)
					time.Sleep(outage)
					f.set(func() { f.roundTrip = roundTrip })
					f.restore()
					select {
					case <-f.pool.Online():
						must(f.t, f.get())
					case <-time.After(recoveryBound):
						f.t.Error("the pool is still offline")
					}
				})
			})
		}
	}
}

func TestAWatchEndsWithAnOfflineErrorWhenItsServerBecomesUnavailable(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.handle(afterFirstByte(hang))
		resp, err := f.pool.Do(f.request(http.MethodGet, nil), f.credential, Watch)
		must(f.t, err)
		defer resp.Body.Close()
		f.failReadyz()
		f.handle(hang)
		f.wantOffline(answerBound, f.get)
		f.wantOffline(0, func() error {
			_, err := io.ReadAll(resp.Body)
			return err
		})
	})
}

func TestAWriteIsNeverSentTwice(t *testing.T) {
	for name, fail := range map[string]func(*fixture) http.HandlerFunc{
		"reset stream":     func(*fixture) http.HandlerFunc { return resetStream },
		"balancer's 504":   func(*fixture) http.HandlerFunc { return answerAsMiddlebox(http.StatusGatewayTimeout) },
		"reset connection": func(f *fixture) http.HandlerFunc { return func(http.ResponseWriter, *http.Request) { f.reset() } },
		"dead server":      func(f *fixture) http.HandlerFunc { return func(http.ResponseWriter, *http.Request) { f.die() } },
		"silent cut":       func(f *fixture) http.HandlerFunc { return func(http.ResponseWriter, *http.Request) { f.drop() } },
	} {
		for _, http1 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, HTTP1: %v", name, http1), func(t *testing.T) {
				setup{twoServers: true, http1: http1}.run(t, func(f *fixture) {
					f.handle(fail(f))
					err := f.do(f.request(http.MethodPost, strings.NewReader("{}")), Write)
					if offline, ok := errors.AsType[*OfflineError](err); err == nil || ok && !offline.Sent {
						f.t.Errorf("got %#v", err)
					}
					if n := f.apiRequests() + f.second.apiRequests(); n != 1 {
						f.t.Errorf("the write arrived %d times", n)
					}
				})
			})
		}
	}
}

// net/http has no type for this error, so this test is what notices a change to its text.
func TestAWriteThatCrossesAGoAwayIsSentAgain(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.set(func() { f.roundTrip = 400 * time.Millisecond })
		f.warm()
		f.handle(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				w.Header().Set("Connection", "close")
			}
		})
		var other sync.WaitGroup
		defer other.Wait()
		other.Go(func() { _ = f.get() })
		time.Sleep(200 * time.Millisecond)
		must(f.t, f.do(f.request(http.MethodPost, strings.NewReader("{}")), Write))
		if n := f.apiRequests(); n != 3 {
			f.t.Errorf("%d requests were handled, want two reads and one write", n)
		}
	})
}

func TestARequestMovesOnToTheNextServer(t *testing.T) {
	for name, fail := range map[string]func(*fixture){
		"dead":         func(f *fixture) { f.die() },
		"silent":       func(f *fixture) { f.drop() },
		"reset stream": func(f *fixture) { f.handle(resetStream) },
		"failing after a long time, on a busy connection": func(f *fixture) {
			f.handle(func(w http.ResponseWriter, _ *http.Request) {
				for range 4 {
					time.Sleep(500 * time.Millisecond)
					w.WriteHeader(http.StatusProcessing)
				}
				time.Sleep(500 * time.Millisecond)
				panic(http.ErrAbortHandler)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			setup{twoServers: true}.run(t, func(f *fixture) {
				f.warm()
				fail(f)
				must(f.t, f.get())
				if n := f.second.apiRequests(); n != 1 || !f.pool.IsOnline() {
					f.t.Errorf("the second server got %d requests; online: %v", n, f.pool.IsOnline())
				}
			})
		})
	}
	t.Run("a write that never left", func(t *testing.T) {
		setup{twoServers: true}.run(t, func(f *fixture) {
			f.die()
			must(f.t, f.do(f.request(http.MethodPost, strings.NewReader("{}")), Write))
		})
	})
}

func TestADeadLinkToSeveralServersIsAnsweredWithinFiveSeconds(t *testing.T) {
	setup{twoServers: true}.run(t, func(f *fixture) {
		f.warm()
		f.drop()
		f.second.drop()
		var readers sync.WaitGroup
		defer readers.Wait()
		for range 30 {
			readers.Go(func() { f.wantOffline(answerBound, f.get) })
			time.Sleep(200 * time.Millisecond)
		}
	})
}

func TestTheStatusNamesTheCause(t *testing.T) {
	middlebox := func(code int) func(*fixture) {
		return func(f *fixture) {
			f.set(func() { f.handler, f.readyz = answerAsMiddlebox(code), answerAsMiddlebox(code) })
		}
	}
	for _, c := range []struct {
		want status.Cause
		fail func(*fixture)
	}{
		{status.CauseDNS, func(f *fixture) { f.failDials(&net.DNSError{IsNotFound: true}) }},
		{status.CauseRefusal, func(f *fixture) { f.die() }},
		{status.CauseNoRoute, func(f *fixture) { f.failDials(syscall.ENETUNREACH) }},
		{status.CauseOther, func(f *fixture) { f.failDials(syscall.EPERM) }},
		{status.CauseSilence, func(f *fixture) { f.drop() }},
		{status.CauseCertificate, func(f *fixture) { f.roots = x509.NewCertPool() }},
		{status.CausePortal, middlebox(http.StatusOK)},
		{status.CausePortal, middlebox(http.StatusFound)},
		{status.CausePortal, middlebox(http.StatusNetworkAuthenticationRequired)},
		{status.CauseNotReady, middlebox(http.StatusServiceUnavailable)},
	} {
		t.Run(string(c.want), func(t *testing.T) {
			setup{}.run(t, func(f *fixture) {
				c.fail(f)
				limit := atOnce
				if c.want == status.CauseSilence {
					limit = answerBound
				}
				offline := f.offlineError(limit, f.get)
				var s status.Status
				f.pool.Describe(&s)
				if s.Online || s.Cause != c.want || s.Reason != offline.Reason {
					f.t.Errorf("got %+v for %v", s, offline)
				}
			})
		})
	}
}

func TestTheConnectionsOfARotatedCertificateCloseOnceIdle(t *testing.T) {
	overBothProtocols(t, func(f *fixture) {
		f.handle(afterFirstByte(func(http.ResponseWriter, *http.Request) { time.Sleep(30 * time.Minute) }))
		watched := make(chan error)
		go func() { watched <- f.do(f.request(http.MethodGet, nil), Watch) }()
		synctest.Wait()
		f.handle(nil)
		f.warm()

		f.credential = Credential{Certificate: newCertificate(f.t)}
		must(f.t, <-watched)
		for range 10 {
			f.warm()
			time.Sleep(time.Minute)
		}
		if n := f.openConnections(); n != 1 {
			f.t.Errorf("%d connections are open, want only that of the new certificate", n)
		}
		f.wantNoOutage()
	})
}

func TestAnUpgradeKeepsItsConnectionOnlyWhileItLasts(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		upgrade := func() *http.Request {
			req := f.request(http.MethodPost, nil)
			req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"SPDY/3.1"}}
			return req
		}
		f.handle(func(w http.ResponseWriter, _ *http.Request) {
			c, _, _ := http.NewResponseController(w).Hijack()
			defer c.Close()
			_, _ = io.WriteString(c, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: SPDY/3.1\r\n\r\n")
			time.Sleep(30 * time.Minute)
		})
		started := time.Now()
		must(f.t, f.do(upgrade(), Stream))
		if took := time.Since(started); took < 30*time.Minute {
			f.t.Errorf("a quiet exec was cut after %v", took)
		}
		f.handle(answerWith(http.StatusForbidden))
		must(f.t, f.do(upgrade(), Stream))
		synctest.Wait()
		if n := f.openConnections(); n != 0 {
			f.t.Errorf("%d connections are left open", n)
		}
	})
}
