package site

import (
	"context"
	"errors"
	"io"
	"slices"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
)

const (
	heartbeatEvery = time.Second
	// overdueAfter is when a second connection is tried, in case only the first one or its route is dead.
	overdueAfter = 1500 * time.Millisecond
	silentAfter  = 3 * time.Second
)

var errQuiet = errors.New("it has stopped sending")

// peer is a member other than this node.
type peer struct {
	name  string
	state State
	since time.Time

	// watch is the one connection on which the peer is believed, or nil.
	watch *watch
	// heard is when the peer last showed life, and lastMessage the value of Site.messages at its last message.
	heard       time.Time
	lastMessage uint64
	timer       *time.Timer
	// address, synced and pods are of its last report.
	address string
	synced  bool
	pods    int

	// watchers are the connections on which it is sent this node's reports, oldest first.
	watchers []*watcher
}

// watch is a connection on which a peer sends its reports.
type watch struct {
	dialer *dialer
	close  context.CancelFunc
}

func (p *peer) isOnTime() bool {
	return p != nil && p.watch != nil && time.Since(p.heard) < overdueAfter
}

func (p *peer) endWatch() {
	if p.watch != nil {
		p.watch.close()
		p.watch = nil
	}
}

func (p *peer) close() {
	p.endWatch()
	if p.timer != nil {
		p.timer.Stop()
	}
	for _, w := range p.watchers {
		w.close()
	}
}

// expectHeartbeat starts the wait for a peer's next message.
func (s *Site) expectHeartbeat(p *peer) {
	p.heard = time.Now()
	if p.timer == nil {
		p.timer = time.AfterFunc(overdueAfter, func() { s.checkSilence(p) })
	} else {
		p.timer.Reset(overdueAfter)
	}
}

func (s *Site) checkSilence(p *peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	quiet := time.Since(p.heard)
	if !s.isRunning() || s.peers[p.name] != p || p.state == Unknown || quiet < overdueAfter {
		return
	}
	s.wakeDialers()
	if quiet < silentAfter {
		p.timer.Reset(silentAfter - quiet)
		return
	}
	// A new connection begins with a report, which is what the overlay must be given next.
	p.endWatch()
	if p.state == Connected {
		p.state, p.since = Silent, time.Now()
	}
	s.options.Overlay.Silent(p.name)
	s.options.Log.Warn("a peer is silent", "peer", p.name, "reason", s.describe(p).Reason)
}

func (s *Site) wakeDialers() {
	close(s.overdue)
	s.overdue = make(chan struct{})
}

// adopt makes a new connection the peer's watch, and delivers its first report. messagesAtDial is the value of
// s.messages before it was dialled. If the peer has been heard since then, this report may be the older of the two, so
// adopt returns nil.
func (s *Site) adopt(name string, w *watch, messagesAtDial uint64, report *endpoints.Report) *peer {
	p := s.peers[name]
	if p == nil || p.lastMessage > messagesAtDial {
		return nil
	}
	p.endWatch()
	p.watch, p.address = w, w.dialer.address
	if p.state == Unknown {
		next := s.members
		next.Reported = slices.Sorted(slices.Values(append([]string{name}, next.Reported...)))
		s.setMembers(next)
	}
	if p.state != Connected {
		p.state, p.since = Connected, time.Now()
		s.options.Log.Info("a peer is connected", "peer", name, "address", p.address)
	}
	s.deliver(p, report)
	return p
}

// deliver takes a message from the peer's watch. A heartbeat has no report.
func (s *Site) deliver(p *peer, report *endpoints.Report) {
	if report != nil {
		p.synced, p.pods = report.Synced, len(report.Pods)
		s.options.Overlay.Heard(p.name, *report)
	}
	s.messages++
	p.lastMessage = s.messages
	s.expectHeartbeat(p)
}

// follow delivers a watch's messages until it fails or is replaced.
func (s *Site) follow(ctx context.Context, p *peer, w *watch, messages *reader) {
	for current := true; current; {
		report, err := messages.next(ctx)
		s.mu.Lock()
		switch current = p.watch == w; {
		case !current:
		case err == nil:
			s.deliver(p, report)
		default:
			current = false
			// A hang-up shows that the machine is alive, so a restart of Holdfast has the whole of silentAfter.
			if isHangUp(err) && p.isOnTime() {
				s.expectHeartbeat(p)
			}
			p.endWatch()
			w.dialer.failure = explain(err)
			s.wakeDialers()
		}
		s.mu.Unlock()
	}
}

func isHangUp(err error) bool { return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) }
