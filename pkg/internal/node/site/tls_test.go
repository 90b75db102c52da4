package site

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/url"
	"strings"
	"testing"
	"time"
)

// received returns what a caller is sent in two seconds.
func received(conn net.Conn) []byte {
	_ = conn.SetReadDeadline(time.Now().Add(2 * time.Second))
	data, _ := io.ReadAll(conn)
	return data
}

func TestOnlyAMembersClientCertificateCounts(t *testing.T) {
	edited := func(edit func(*x509.Certificate)) func(*shop) *tls.Certificate {
		return func(s *shop) *tls.Certificate {
			template := nodeTemplate("b")
			edit(&template)
			return issue(s.t, s.ca, template)
		}
	}
	dated := func(template x509.Certificate, year int) x509.Certificate {
		template.NotBefore = time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)
		template.NotAfter = template.NotBefore.AddDate(1, 0, 0)
		return template
	}
	for name, c := range map[string]struct {
		certificate func(*shop) *tls.Certificate
		reason      string
	}{
		"a member":      {edited(func(*x509.Certificate) {}), ""},
		"expired":       {edited(func(c *x509.Certificate) { *c = dated(*c, 1990) }), ""},
		"not yet valid": {edited(func(c *x509.Certificate) { *c = dated(*c, 2056) }), ""},
		"from an intermediate that was never valid at the same time": {func(s *shop) *tls.Certificate {
			return issue(s.t, issue(s.t, s.ca, dated(caTemplate("nodes"), 1990)), dated(nodeTemplate("b"), 2056))
		}, ""},
		"another node":     {edited(func(c *x509.Certificate) { *c = nodeTemplate("c") }), "another node answers"},
		"a user":           {edited(func(c *x509.Certificate) { c.Subject.CommonName = "b" }), "not a node's"},
		"not in the group": {edited(func(c *x509.Certificate) { c.Subject.Organization = []string{"system:masters"} }), "not a node's"},
		"no valid name":    {edited(func(c *x509.Certificate) { c.Subject.CommonName += "\n" }), "not a node's"},
		"kubelet's serving certificate": {edited(func(c *x509.Certificate) {
			c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
		}), "not a node's"},
		"self-signed": {func(s *shop) *tls.Certificate { return issue(s.t, nil, nodeTemplate("b")) }, "not from a CA"},
		"from another cluster": {func(s *shop) *tls.Certificate {
			return issue(s.t, issue(s.t, nil, caTemplate("cluster")), nodeTemplate("b"))
		}, "not from a CA"},
		"signed by a node": {func(s *shop) *tls.Certificate {
			return issue(s.t, issue(s.t, s.ca, nodeTemplate("c")), nodeTemplate("b"))
		}, "not from a CA"},
		"without its key": {func(s *shop) *tls.Certificate {
			certificate := issue(s.t, s.ca, nodeTemplate("b"))
			certificate.PrivateKey = issue(s.t, s.ca, nodeTemplate("c")).PrivateKey
			return certificate
		}, "invalid signature"},
	} {
		t.Run(name, func(t *testing.T) {
			inShop(t, func(t *testing.T, s *shop) {
				config := tlsAs(c.certificate(s))
				s.scriptAs(config, func(_ int, conn net.Conn) {
					_, _ = conn.Write(encode(reportOf("b", "10.244.0.1")))
					keepAlive(conn)
				})
				a := s.labelled("a", ipA, Node{"b", at(ipB)})
				if data := received(tls.Client(s.callA(ipB), config)); (len(data) > 0) != (c.reason == "") {
					t.Errorf("as a caller, it got %q", data)
				}
				if wait(time.Second); c.reason == "" {
					a.wantPeers("b connected")
				} else {
					a.wantReason(c.reason)
				}
			})
		})
	}
}

func TestNoNameIsLearnedFromACertificateWithoutItsKey(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		certificate := issue(t, s.ca, nodeTemplate("b"))
		certificate.PrivateKey = issue(t, nil, nodeTemplate("b")).PrivateKey
		s.scriptAs(tlsAs(certificate), func(int, net.Conn) {})
		a := s.machine("a", ipA, ipB).start()
		wait(time.Second)
		a.wantPeers(at(ipB)[0] + " unknown")
	})
}

func TestMemberNeedsTLS13AndTheProtocolAndCannotResume(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		_, b := s.pair()
		for name, edit := range map[string]func(*tls.Config){
			"TLS 1.2":         func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 },
			"no version":      func(c *tls.Config) { c.NextProtos = nil },
			"another version": func(c *tls.Config) { c.NextProtos = []string{"holdfast-site/2"} },
			"no certificate":  func(c *tls.Config) { c.Certificates, c.GetClientCertificate = nil, nil },
		} {
			config := tlsAs(b.certificate.Load())
			edit(config)
			if data := received(tls.Client(s.callA(ipB), config)); len(data) > 0 {
				t.Errorf("with %s, got %q", name, data)
			}
		}
		config := tlsAs(b.certificate.Load())
		config.ServerName, config.ClientSessionCache = "a", tls.NewLRUClientSessionCache(1)
		data := received(tls.Client(s.callA(ipB), config))
		if _, hasTicket := config.ClientSessionCache.Get("a"); hasTicket || len(data) == 0 {
			t.Errorf("got %q, and a session ticket: %t", data, hasTicket)
		}
	})
}

func TestCertificatesAndAuthoritiesAreReadAtEachHandshake(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		a, b := s.machine("a", ipA, ipB), s.machine("b", ipB, ipA).start()
		a.certificate.Store(nil)
		a.start()
		wait(time.Minute)
		a.wantReason("no client certificate yet")

		newCA := issue(t, nil, caTemplate("new"))
		a.certificate.Store(issue(t, newCA, nodeTemplate("a")))
		wait(5 * time.Second)
		a.wantReason("does not accept this node's certificate")
		b.wantReason("not from a CA that this node trusts")

		b.authority.Store(newCA)
		wait(5 * time.Second)
		a.wantPeers("b connected")
		b.wantPeers("a connected")

		a.takeCalls()
		b.certificate.Store(issue(t, s.ca, nodeTemplate("b")))
		b.restart()
		wait(time.Minute)
		a.wantCalls("heard b")
	})
}

func TestNoAuthorityTrustsNobody(t *testing.T) {
	leaf := issue(t, nil, nodeTemplate("b")).Leaf
	for _, authority := range []string{"", "not PEM"} {
		if err := verify([]*x509.Certificate{leaf}, []byte(authority)); err == nil {
			t.Errorf("%q vouches for a node", authority)
		}
	}
}

func TestReasonIsShortAndPlainWhateverTheOtherEndSends(t *testing.T) {
	inShop(t, func(t *testing.T, s *shop) {
		// crypto/x509 quotes a name that it cannot parse.
		template := nodeTemplate("b")
		template.URIs = []*url.URL{{Scheme: "a", Opaque: "\x1b[2J" + strings.Repeat("x", 10_000)}}
		certificate := issue(t, s.ca, nodeTemplate("b"))
		der, err := x509.CreateCertificate(rand.Reader, &template, s.ca.Leaf, certificate.Leaf.PublicKey, s.ca.PrivateKey)
		must(t, err)
		certificate.Certificate = [][]byte{der}
		s.scriptAs(tlsAs(certificate), func(int, net.Conn) {})
		a := s.machine("a", ipA, ipB).start()
		wait(time.Second)
		a.wantReason("failed to parse certificate")
		if reason := a.Peers()[0].Reason; len(reason) > 300 || strings.Contains(reason, "\x1b") {
			t.Errorf("got %q", reason)
		}
	})
}
