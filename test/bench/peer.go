package main

import (
	"context"
	"crypto/tls"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"
)

const siteProtocol = "holdfast-site/1"

// reportedPod is a pod in the site's protocol.
type reportedPod struct {
	IPs   []string `json:"ips"`
	Ready bool     `json:"ready,omitempty"`
}

// The nodes of the site are numbered. Holdfast's own is 0.
func peerName(node int) string   { return fmt.Sprintf("peer-%02d", node) }
func podIP(node, pod int) string { return fmt.Sprintf("10.244.%d.%d", node, pod+2) }

func peerPodUID(node, pod int) types.UID {
	return types.UID(uuid.NewSHA1(uuid.Nil, []byte(podIP(node, pod))).String())
}

// simulatedPeer is an offline node on loopback. It reports to one Holdfast, and watches it.
type simulatedPeer struct {
	config   *tls.Config
	listener net.Listener
	// traffic counts the TLS bytes of both directions, and heard the reports that have come from Holdfast.
	traffic, heard atomic.Int64

	mu       sync.Mutex
	pods     map[types.UID]reportedPod
	watchers []net.Conn
}

func startPeer(ctx context.Context, w *workload, node int) (*simulatedPeer, error) {
	credential, err := w.cluster.CA.Issue("system:node:"+peerName(node), "system:nodes")
	certificate, pairErr := tls.X509KeyPair(credential.CertPEM, credential.KeyPEM)
	if err := errors.Join(err, pairErr); err != nil {
		return nil, err
	}
	p := &simulatedPeer{pods: map[types.UID]reportedPod{}, config: &tls.Config{
		Certificates: []tls.Certificate{certificate}, NextProtos: []string{siteProtocol}, SessionTicketsDisabled: true,
		InsecureSkipVerify: true, ClientAuth: tls.RequireAnyClientCert,
	}}
	for pod := range podsPerNode {
		p.pods[peerPodUID(node, pod)] = reportedPod{[]string{podIP(node, pod)}, true}
	}
	if p.listener, err = net.Listen("tcp", "127.0.0.1:0"); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { p.listener.Close() })
	go p.accept(ctx)
	go func() {
		// The peers' heartbeats are spread over the second, which is the worst case: each wakes Holdfast.
		time.Sleep(time.Second * time.Duration(node) / siteNodes)
		for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
			p.mu.Lock()
			p.send(nil, p.watchers...)
			p.mu.Unlock()
		}
	}()
	return p, nil
}

func (p *simulatedPeer) accept(ctx context.Context) {
	for {
		raw, err := p.listener.Accept()
		if err != nil {
			return
		}
		context.AfterFunc(ctx, func() { raw.Close() })
		conn := tls.Server(countedConn{raw, &p.traffic}, p.config)
		p.mu.Lock()
		p.watchers = append(p.watchers, conn)
		p.send(p.report(), conn)
		p.mu.Unlock()
	}
}

func (p *simulatedPeer) report() []byte {
	type report struct {
		Pods map[types.UID]reportedPod `json:"pods"`
	}
	body, _ := json.Marshal(map[string]report{"report": {p.pods}})
	return body
}

// send ignores a failure, which shows as a change that never reaches Holdfast's client.
func (p *simulatedPeer) send(body []byte, to ...net.Conn) {
	for _, conn := range to {
		_, _ = conn.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	}
}

func (p *simulatedPeer) setReady(uid types.UID, ready bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pods[uid] = reportedPod{p.pods[uid].IPs, ready}
	p.send(p.report(), p.watchers...)
}

// watch returns once Holdfast has sent its first report, and goes on reading until Holdfast stops.
func (p *simulatedPeer) watch(address string) error {
	raw, err := net.Dial("tcp", address)
	if err != nil {
		return err
	}
	conn := tls.Client(countedConn{raw, &p.traffic}, p.config)
	if err := p.readMessage(conn); err != nil {
		return errors.Join(err, raw.Close())
	}
	go func() {
		defer raw.Close()
		for p.readMessage(conn) == nil {
		}
	}()
	return nil
}

func (p *simulatedPeer) readMessage(from io.Reader) error {
	var size uint32
	if err := binary.Read(from, binary.BigEndian, &size); err != nil || size == 0 {
		return err
	}
	_, err := io.CopyN(io.Discard, from, int64(size))
	p.heard.Add(1)
	return err
}

type countedConn struct {
	net.Conn
	total *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.total.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	n, err := c.Conn.Write(p)
	c.total.Add(int64(n))
	return n, err
}
