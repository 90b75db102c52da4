package site

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

// isOpen reads whatever has arrived, and reports whether more may come.
func isOpen(conn net.Conn) bool {
	_ = conn.SetReadDeadline(time.Now().Add(2 * time.Millisecond))
	_, err := io.Copy(io.Discard, conn)
	return errors.Is(err, os.ErrDeadlineExceeded)
}

func countOpen(conns []net.Conn) (n int) {
	for _, conn := range conns {
		if isOpen(conn) {
			n++
		}
	}
	return n
}

func TestStrangersCannotKeepAMemberOut(t *testing.T) {
	for name, c := range map[string]struct {
		memberIP string
		stranger func(i int) string
	}{
		"one address, and the member's is not known": {ipC, func(int) string { return "10.0.9.9" }},
		"many addresses": {ipB, func(i int) string { return fmt.Sprintf("10.1.%d.%d", i/256, i%256) }},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				s.labelled("a", ipA, Node{"b", at(ipB)})
				var strangers []net.Conn
				var member net.Conn
				for i := range 4 * maxHandshakes {
					if strangers = append(strangers, s.callA(c.stranger(i))); i == 2*maxHandshakes {
						member = s.callA(c.memberIP)
					}
				}
				wait(time.Second)
				if n := countOpen(strangers); n != maxHandshakes-1 {
					t.Errorf("%d strangers are connected", n)
				}
				if len(received(tls.Client(member, tlsAs(issue(t, s.ca, nodeTemplate("b")))))) == 0 {
					t.Error("the member got nothing")
				}
				if n := countOpen(strangers); n != 0 {
					t.Errorf("%d strangers outlasted the time for a handshake", n)
				}
			})
		})
	}
}

func TestLongHandshakeIsCutOff(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		_, b := s.pair()
		padded := *b.certificate.Load()
		for size := 0; size < maxHandshakeBytes; size += len(s.ca.Certificate[0]) {
			padded.Certificate = append(padded.Certificate, s.ca.Certificate[0])
		}
		if data := received(tls.Client(s.callA(ipB), tlsAs(&padded))); len(data) > 0 {
			t.Errorf("got %q", data)
		}
	})
}

func TestMembersOldestConnectionsGiveWay(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		s.labelled("a", ipA, Node{Name: "b"})
		config := tlsAs(issue(t, s.ca, nodeTemplate("b")))
		var conns []net.Conn
		for range 3 * maxWatchers {
			conn := tls.Client(s.callA(ipB), config)
			must(t, conn.Handshake())
			conns = append(conns, conn)
		}
		wait(time.Second)
		if old, recent := countOpen(conns[:2*maxWatchers]), countOpen(conns[2*maxWatchers:]); old != 0 || recent != maxWatchers {
			t.Errorf("%d old and %d recent connections are open", old, recent)
		}
	})
}

func TestStalledWatcherIsDroppedAndDelaysNoOther(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.pair()
		stalled := tls.Client(s.callA(ipB), tlsAs(b.certificate.Load()))
		must(t, stalled.Handshake())
		for i := range 100 {
			ip := fmt.Sprint("10.244.1.", i+1)
			a.setReport(reportOf("a", ip))
			wait(300 * time.Millisecond)
			b.wantPod("a", ip)
		}
		if isOpen(stalled) {
			t.Error("the stalled watcher is still connected")
		}
	})
}
