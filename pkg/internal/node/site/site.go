// Package site connects the nodes that share a LAN, so that each knows the others' pods while the control plane is out
// of reach. Each node watches each peer directly, over mutual TLS with the nodes' client certificates, and hands what
// it hears to the overlay. Nothing is passed on from one peer to another.
package site

import (
	"cmp"
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	// MaxNodes is the size of the largest site, this node included.
	MaxNodes = 32
	// DefaultPort is where a node listens for its peers.
	DefaultPort = 10269

	rowKey = "members"
)

// Overlay is what a Site needs of endpoints.Overlay. Calls to its last three methods never overlap, and must not call
// back into the Site.
type Overlay interface {
	// Report returns this node's pods, and a channel that is closed when they change.
	Report() (endpoints.Report, <-chan struct{})
	// SetPeers takes the members that have ever reported.
	SetPeers(names []string)
	Heard(name string, report endpoints.Report)
	Silent(name string)
}

// Options configure a Site.
type Options struct {
	Store    *store.Store
	Overlay  Overlay
	NodeName func() string
	// Certificate returns the node's client certificate, or nil, and Authority the signers of its peers' in PEM. Both
	// are called for each handshake.
	Certificate func() *tls.Certificate
	Authority   func() []byte
	// Addresses are results of ParseAddress. Whichever node answers at one of them is a member.
	Addresses []string
	// ByLabel is set if SetNodes names members. Otherwise those that it named in an earlier run are forgotten.
	ByLabel bool
	// Dial is optional.
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
	Log  *slog.Logger
}

// Site tells the other nodes of a site about this node's pods, and the overlay about theirs.
type Site struct {
	options    Options
	table      *store.Table[membership]
	goroutines sync.WaitGroup

	// mu guards the fields below and those of each peer and dialer, and orders the calls to the overlay.
	mu sync.Mutex
	// running is the context of Run, or nil before that.
	running context.Context
	members membership
	peers   map[string]*peer
	dialers []*dialer
	// messages counts the messages from all peers, which orders them against the start of a dial.
	messages uint64
	// overdue is closed and replaced when a peer's connection ends or its heartbeat is late.
	overdue chan struct{}
}

// New loads the members that were known before, and gives the overlay those that have reported.
func New(options Options) *Site {
	if options.Dial == nil {
		// Heartbeats do the job of TCP's keep-alives.
		options.Dial = (&net.Dialer{KeepAlive: -1}).DialContext
	}
	s := &Site{
		options: options, table: store.NewTable[membership](options.Store, "site"),
		peers: map[string]*peer{}, overdue: make(chan struct{}),
	}
	s.members, _ = s.table.Get(rowKey)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setMembers(s.members.configured(options))
	options.Overlay.SetPeers(slices.Clone(s.members.Reported))
	return s
}

// Run serves the members and watches them until ctx ends. It closes the listener.
func (s *Site) Run(ctx context.Context, listener net.Listener) {
	s.mu.Lock()
	s.running = ctx
	for _, p := range s.peers {
		s.expectHeartbeat(p)
	}
	for _, d := range s.dialers {
		s.start(d)
	}
	s.mu.Unlock()

	s.serve(ctx, listener)

	s.mu.Lock()
	for _, p := range s.peers {
		p.close()
	}
	s.mu.Unlock()
	s.goroutines.Wait()
}

func (s *Site) isRunning() bool { return s.running != nil && s.running.Err() == nil }

// Reset forgets all that was remembered, because upstream is now another cluster.
func (s *Site) Reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setDialers(nil)
	s.setMembers(membership{})
}

// State says whether a peer is being heard.
type State string

const (
	// Connected peers have sent something in the last three seconds.
	Connected State = "connected"
	// Silent peers have reported before, perhaps before this node's last boot.
	Silent State = "silent"
	// Unknown peers have never reported.
	Unknown State = "unknown"
)

// Peer describes a member, or a configured address at which no node has answered yet, which has no Name.
type Peer struct {
	Name, Address string
	State         State
	// Since is when the peer came into its State.
	Since time.Time
	// Reason says why the peer is not connected.
	Reason string
	// Synced and Pods are from the last report of a connected peer.
	Synced bool
	Pods   int
}

// Peers describes the other nodes of the site, in order of name.
func (s *Site) Peers() []Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	var peers []Peer
	for _, p := range s.peers {
		peers = append(peers, s.describe(p))
	}
	for _, d := range s.dialers {
		if s.nameAt(d.target) == "" {
			peers = append(peers, Peer{Address: d.address, State: Unknown, Since: d.created, Reason: d.failure.Error()})
		}
	}
	slices.SortFunc(peers, func(a, b Peer) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Address, b.Address))
	})
	return peers
}

func (s *Site) describe(p *peer) Peer {
	described := Peer{Name: p.name, State: p.state, Since: p.since}
	if p.state == Connected {
		described.Address, described.Synced, described.Pods = p.address, p.synced, p.pods
		return described
	}
	// An address at which the node itself answered says the most about what is wrong.
	var best *dialer
	for _, d := range s.dialers {
		if s.nameAt(d.target) == p.name && (best == nil || best.answered != p.name && d.answered == p.name) {
			best = d
		}
	}
	if best == nil {
		described.Reason = "its Node has no address"
	} else {
		described.Address, described.Reason = best.address, best.failure.Error()
	}
	return described
}

// sleep reports whether ctx outlasted the wait.
func sleep(ctx context.Context, wait time.Duration) bool {
	if wait > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(wait):
		}
	}
	return ctx.Err() == nil
}
