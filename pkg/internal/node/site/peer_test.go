package site

import (
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"
)

func TestPeersHearEachOthersReports(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.pair()
		a.wantCalls("peers ", "peers b", "heard b")
		b.wantPod("a", "10.244.0.1")

		report := reportOf("b", "10.244.0.2")
		report.Synced = true
		b.setReport(report)
		wait(150 * time.Millisecond)
		a.wantPod("b", "10.244.0.2")
		if p := a.Peers()[0]; p != (Peer{Name: "b", Address: at(ipB)[0], State: Connected, Since: p.Since, Synced: true, Pods: 1}) {
			t.Errorf("got %+v", p)
		}

		// Neither heartbeats nor a report that is the same again reach the overlay, and nothing is dialled.
		dials := s.dialCount()
		b.setReport(report)
		wait(10 * time.Minute)
		a.wantCalls("heard b")
		if extra := s.dialCount() - dials; extra != 0 {
			t.Errorf("%d more dials", extra)
		}
	})
}

func (l *lan) dialCount() (n int) {
	l.set(func() { n = l.dials })
	return n
}

func TestQuickChangesAreCoalesced(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.pair()
		a.takeCalls()
		for i := range 200 {
			b.setReport(reportOf("b", fmt.Sprint("10.244.1.", i+1)))
			wait(10 * time.Millisecond)
		}
		wait(300 * time.Millisecond)
		a.wantPod("b", "10.244.1.200")
		if n := len(a.takeCalls()); n > 12 {
			t.Errorf("%d reports in two seconds", n)
		}
	})
}

func TestSilenceTakesThreeSecondsAndEndsSoonAfterTheLANHeals(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, _ := s.pair()
		for outage := 4 * time.Second; outage < time.Hour; outage = outage*3 + 137*time.Millisecond {
			wait(2*time.Second - time.Duration(time.Now().Nanosecond()) + 200*time.Millisecond)
			a.takeCalls()
			s.unplug(ipB)
			wait(2700 * time.Millisecond)
			a.wantCalls()
			wait(200 * time.Millisecond)
			a.wantCalls("silent b")
			wait(outage)
			a.wantCalls()
			a.wantReason("does not answer")
			s.plug(ipB)
			wait(1100 * time.Millisecond)
			a.wantCalls("heard b")
		}
		if len(a.logged()) != 1+2*7 {
			t.Errorf("want a line for each change of state, got %q", a.logged())
		}
	})
}

func TestRestartOfAPeerIsNotSilence(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.pair()
		wait(990 * time.Millisecond) // The next heartbeat is all but due.
		a.takeCalls()
		b.stop()
		wait(2500 * time.Millisecond)
		b.start()
		wait(5 * time.Second)
		a.wantCalls("heard b")

		b.stop()
		wait(3100 * time.Millisecond)
		a.wantCalls("silent b")
		a.wantReason("connection refused")
	})
}

func TestRememberedPeerIsSilentThreeSecondsAfterTheStart(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.pair()
		b.stop()
		a.restart()
		wait(2900 * time.Millisecond)
		a.wantCalls("peers b")
		wait(time.Minute)
		a.wantCalls("silent b")
		a.wantPeers("b silent")
	})
}

// keepAlive sends heartbeats until the connection fails.
func keepAlive(conn net.Conn) {
	for err := error(nil); err == nil; _, err = conn.Write(heartbeat) {
		time.Sleep(heartbeatEvery)
	}
}

func (s *shop) scriptB(answer func(n int, conn net.Conn)) {
	s.scriptAs(tlsAs(issue(s.t, s.ca, nodeTemplate("b"))), answer)
}

func TestReplacedConnectionDeliversNothingMore(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.scriptB(func(n int, conn net.Conn) {
			_, _ = conn.Write(encode(reportOf("b", fmt.Sprint("10.244.0.", n+1))))
			if n == 0 {
				time.Sleep(2 * time.Second)
				_, _ = conn.Write(encode(reportOf("b", "10.244.0.99")))
			}
			keepAlive(conn)
		})
		a := s.machine("a", ipA, ipB).start()
		wait(time.Minute)
		a.wantCalls("peers ", "peers b", "heard b", "heard b")
		a.wantPod("b", "10.244.0.2")
	})
}

func TestSlowFirstReportDoesNotUndoANewerOne(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.scriptB(func(n int, conn net.Conn) {
			if n > 0 {
				time.Sleep(time.Second)
			}
			_, _ = conn.Write(encode(reportOf("b", "10.244.0.1")))
			if n == 0 {
				time.Sleep(2 * time.Second)
				_, _ = conn.Write(encode(reportOf("b", "10.244.0.2")))
			}
			keepAlive(conn)
		})
		a := s.machine("a", ipA, ipB).start()
		wait(time.Minute)
		a.wantPod("b", "10.244.0.2")
	})
}

func TestHeartbeatDoesNotEndSilence(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.scriptB(func(n int, conn net.Conn) {
			if n == 0 {
				_, _ = conn.Write(encode(reportOf("b", "10.244.0.1")))
				time.Sleep(4 * time.Second)
			}
			keepAlive(conn)
		})
		a := s.machine("a", ipA, ipB).start()
		wait(time.Minute)
		a.wantCalls("peers ", "peers b", "heard b", "silent b")
		a.wantReason("the first is not a report")
	})
}

func TestFloodingPeerIsSlowedDown(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.scriptB(func(_ int, conn net.Conn) {
			for err := error(nil); err == nil; {
				_, err = conn.Write(encode(reportOf("b", "10.244.0.1")))
			}
		})
		a := s.machine("a", ipA, ipB).start()
		wait(10 * time.Second)
		if calls := a.takeCalls(); len(calls) > 103 || slices.Contains(calls, "silent b") {
			t.Errorf("%d calls in ten seconds: %q", len(calls), calls)
		}
	})
}

func TestBadMessageIsTheReason(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.scriptB(func(_ int, conn net.Conn) { _, _ = conn.Write([]byte("HTTP/1.1 200 OK\r\n")) })
		a := s.machine("a", ipA, ipB).start()
		wait(time.Minute)
		a.wantReason("longer than 512 KiB")
		a.wantCalls("peers ")
	})
}

func TestOtherVersionIsTheReason(t *testing.T) {
	for _, protocols := range [][]string{{"holdfast-site/2"}, nil} {
		inShop(t, func(t *testing.T, s *shop) {
			config := tlsAs(issue(t, s.ca, nodeTemplate("b")))
			config.NextProtos, config.MinVersion = protocols, tls.VersionTLS13
			s.scriptAs(config, func(_ int, conn net.Conn) { _, _ = conn.Write(encode(reportOf("b", "10.244.0.1"))) })
			a := s.machine("a", ipA, ipB).start()
			wait(time.Minute)
			a.wantReason("does not speak holdfast-site/1")
		})
	}
}
