package site

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// issue signs a certificate that is valid for a year, by the bubble's clock. With no signer, it signs itself.
func issue(t *testing.T, signer *tls.Certificate, template x509.Certificate) *tls.Certificate {
	public, key, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	if template.NotAfter.IsZero() {
		template.NotBefore, template.NotAfter = time.Now(), time.Now().AddDate(1, 0, 0)
	}
	if signer == nil {
		signer = &tls.Certificate{Leaf: &template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, &template, signer.Leaf, public, signer.PrivateKey)
	must(t, err)
	leaf, err := x509.ParseCertificate(der)
	must(t, err)
	chain := [][]byte{der}
	if !bytes.Equal(signer.Leaf.RawIssuer, signer.Leaf.RawSubject) {
		chain = append(chain, signer.Certificate...)
	}
	return &tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: leaf}
}

func caTemplate(name string) x509.Certificate {
	return x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
}

func nodeTemplate(name string) x509.Certificate {
	return x509.Certificate{
		Subject:     pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

func pemOf(ca *tls.Certificate) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate[0]})
}

// shop is a LAN, and the CA of its cluster.
type shop struct {
	*lan
	t  *testing.T
	ca *tls.Certificate
}

func inShop(t *testing.T, test func(t *testing.T, s *shop)) {
	synctest.Test(t, func(t *testing.T) {
		s := &shop{newLAN(), t, issue(t, nil, caTemplate("cluster"))}
		t.Cleanup(func() {
			close(s.done)
			time.Sleep(time.Minute) // For the packets in flight.
		})
		test(t, s)
	})
}

func wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func at(hosts ...string) (addresses []string) {
	for _, host := range hosts {
		addresses = append(addresses, net.JoinHostPort(host, "10269"))
	}
	return addresses
}

const ipA, ipB, ipC, ipD = "10.0.0.1", "10.0.0.2", "10.0.0.3", "10.0.0.4"

// machine is a node with a real Site and store, and an overlay that records what it is told.
type machine struct {
	*Site
	*recorder
	shop        *shop
	name, dir   string
	ips         []string
	addresses   []string
	byLabel     bool
	certificate atomic.Pointer[tls.Certificate]
	authority   atomic.Pointer[tls.Certificate]
	stop        func()
}

// machine returns a node that is not yet started, with one pod that has the node's name.
func (s *shop) machine(name, ip string, peers ...string) *machine {
	m := &machine{shop: s, name: name, dir: s.t.TempDir(), ips: []string{ip}, addresses: at(peers...)}
	m.certificate.Store(issue(s.t, s.ca, nodeTemplate(name)))
	m.authority.Store(s.ca)
	return m
}

// pair starts two nodes that hear each other.
func (s *shop) pair() (a, b *machine) {
	a, b = s.machine("a", ipA, ipB).start(), s.machine("b", ipB, ipA).start()
	wait(time.Second)
	a.wantPeers("b connected")
	b.wantPeers("a connected")
	return a, b
}

func (m *machine) start() *machine {
	db, closeStore := storetest.Open(m.shop.t, m.dir)
	m.recorder = &recorder{t: m.shop.t, changed: make(chan struct{}), last: map[string]*endpoints.Report{}}
	m.setReport(reportOf(m.name, "10.244.0.1"))
	m.Site = New(Options{
		Store: db, Overlay: m.recorder, NodeName: func() string { return m.name }, Certificate: m.certificate.Load,
		Authority: func() []byte { return pemOf(m.authority.Load()) }, Addresses: m.addresses, ByLabel: m.byLabel,
		Dial: m.shop.dialerAt(m.ips[0]), Log: slog.New(slog.NewTextHandler(m.recorder, nil)),
	})
	stopSite := run(m.Site, m.shop.listen(m.ips...))
	m.stop = sync.OnceFunc(func() {
		stopSite()
		storetest.Flush(db)
		closeStore()
	})
	m.shop.t.Cleanup(m.stop)
	return m
}

func run(s *Site, listener net.Listener) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, listener) })
	return func() {
		cancel()
		running.Wait()
	}
}

func (m *machine) restart() {
	m.stop()
	m.start()
}

// wantPeers takes "NAME STATE" for each peer, with its address if it has no name.
func (m *machine) wantPeers(want ...string) {
	m.shop.t.Helper()
	var got []string
	for _, p := range m.Peers() {
		if p.Name == "" {
			p.Name = p.Address
		}
		got = append(got, p.Name+" "+string(p.State))
	}
	if !slices.Equal(got, want) {
		m.shop.t.Fatalf("%s has the peers %+v, want %q", m.name, m.Peers(), want)
	}
}

// wantReason checks that the node's only peer is not connected, and why.
func (m *machine) wantReason(want string) {
	m.shop.t.Helper()
	if peers := m.Peers(); len(peers) != 1 || peers[0].State == Connected || !strings.Contains(peers[0].Reason, want) {
		m.shop.t.Fatalf("%s has the peers %+v, want one with the reason %q", m.name, peers, want)
	}
}

func reportOf(uid, ip string) endpoints.Report {
	return endpoints.Report{Pods: map[types.UID]endpoints.PodStatus{
		types.UID(uid): {IPs: []netip.Addr{netip.MustParseAddr(ip)}, Ready: true},
	}}
}

// recorder is an Overlay and a log. It fails the test if it is told of a node that is not among its peers.
type recorder struct {
	t *testing.T

	lock    sync.Mutex
	report  endpoints.Report
	changed chan struct{}
	names   []string
	// last is nil for a silent peer.
	last  map[string]*endpoints.Report
	calls []string
	log   []string
}

func (r *recorder) locked(do func()) {
	r.lock.Lock()
	defer r.lock.Unlock()
	do()
}

func (r *recorder) Write(line []byte) (int, error) {
	r.locked(func() { r.log = append(r.log, string(line)) })
	return len(line), nil
}

func (r *recorder) logged() (lines []string) {
	r.locked(func() { lines = r.log })
	return lines
}

func (r *recorder) setReport(report endpoints.Report) {
	r.locked(func() {
		close(r.changed)
		r.report, r.changed = report, make(chan struct{})
	})
}

func (r *recorder) Report() (report endpoints.Report, changed <-chan struct{}) {
	r.locked(func() { report, changed = r.report, r.changed })
	return report, changed
}

func (r *recorder) SetPeers(names []string) {
	r.locked(func() { r.names, r.calls = names, append(r.calls, "peers "+strings.Join(names, ",")) })
}

func (r *recorder) Heard(name string, report endpoints.Report) { r.note("heard", name, &report) }
func (r *recorder) Silent(name string)                         { r.note("silent", name, nil) }

func (r *recorder) note(call, name string, report *endpoints.Report) {
	r.locked(func() {
		if !slices.Contains(r.names, name) {
			r.t.Errorf("%s %s, who is not among %q", call, name, r.names)
		}
		r.last[name], r.calls = report, append(r.calls, call+" "+name)
	})
}

// takeCalls returns the calls since it was last called.
func (r *recorder) takeCalls() (calls []string) {
	r.locked(func() { calls, r.calls = r.calls, nil })
	return calls
}

func (r *recorder) wantCalls(want ...string) {
	r.t.Helper()
	if got := r.takeCalls(); !slices.Equal(got, want) {
		r.t.Fatalf("the overlay was told %q, want %q", got, want)
	}
}

// wantPod checks the address of the pod that has the peer's name.
func (r *recorder) wantPod(peer, ip string) {
	r.t.Helper()
	var got *endpoints.Report
	r.locked(func() { got = r.last[peer] })
	if got == nil || !slices.Equal(got.Pods[types.UID(peer)].IPs, []netip.Addr{netip.MustParseAddr(ip)}) {
		r.t.Fatalf("the last word of %s is %+v, want its pod at %s", peer, got, ip)
	}
}

func tlsAs(certificate *tls.Certificate) *tls.Config {
	return &tls.Config{
		Certificates: []tls.Certificate{*certificate}, NextProtos: []string{protocol}, InsecureSkipVerify: true,
		ClientAuth:           tls.RequireAnyClientCert,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate, nil },
	}
}

// callA makes a bare connection to ipA.
func (s *shop) callA(from string) net.Conn {
	conn, err := s.dialerAt(from)(context.Background(), "tcp", at(ipA)[0])
	must(s.t, err)
	s.t.Cleanup(func() { conn.Close() })
	return conn
}

// scriptAs answers at ipB in place of a Site. It numbers the connections from 0, and leaves each open afterwards.
func (s *shop) scriptAs(config *tls.Config, answer func(n int, conn net.Conn)) {
	ln := s.listen(ipB)
	ctx, cancel := context.WithCancel(context.Background())
	s.t.Cleanup(func() {
		cancel()
		ln.Close()
	})
	go func() {
		for n := 0; ; n++ {
			raw, err := ln.Accept()
			if err != nil {
				return
			}
			context.AfterFunc(ctx, func() { raw.Close() })
			go func() {
				if conn := tls.Server(raw, config); conn.Handshake() == nil {
					answer(n, conn)
				}
			}()
		}
	}()
}
