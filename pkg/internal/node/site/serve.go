package site

import (
	"bytes"
	"context"
	"crypto/tls"
	"net"
	"slices"
	"sync/atomic"
	"time"
)

// maxWatchers is how many connections one member may have. It dials all of a node's addresses at once, and those from
// before its last power cut may not have failed yet.
const maxWatchers = 2 * maxNodeAddresses

// watcher is a connection on which a member is sent this node's reports.
type watcher struct{ close context.CancelFunc }

// published is this node's report, encoded once for all watchers.
type published struct {
	message  []byte
	replaced chan struct{}
}

// serve accepts connections until ctx ends.
func (s *Site) serve(ctx context.Context, listener net.Listener) {
	defer listener.Close()
	context.AfterFunc(ctx, func() { listener.Close() })
	var latest atomic.Pointer[published]
	report, changed := s.options.Overlay.Report()
	latest.Store(&published{encode(report), make(chan struct{})})
	s.goroutines.Go(func() { s.publish(ctx, &latest, changed) })

	var pending handshakes
	for failing := false; ctx.Err() == nil; {
		raw, err := listener.Accept()
		if err != nil {
			if !failing && ctx.Err() == nil {
				s.options.Log.Error("cannot accept connections from peers", "error", err)
			}
			failing = true
			sleep(ctx, redialEvery)
			continue
		}
		failing = false
		caller := pending.admit(raw, s.isMemberIP(raw.RemoteAddr()))
		s.goroutines.Go(func() {
			ctx, hangUp := closeWith(ctx, raw)
			defer hangUp()
			conn, name, err := s.authenticate(caller)
			pending.finish(caller)
			if w := (&watcher{hangUp}); err == nil && s.addWatcher(name, w) {
				defer s.removeWatcher(name, w)
				// A watcher sends nothing, so this read ends when it hangs up.
				s.goroutines.Go(func() { _, _ = conn.Read(make([]byte, 1)); hangUp() })
				send(ctx, conn, &latest)
			}
		})
	}
}

// publish follows the overlay's report. Changes that come in quick succession go out as one.
func (s *Site) publish(ctx context.Context, latest *atomic.Pointer[published], changed <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		report, next := s.options.Overlay.Report()
		changed = next
		message := encode(report)
		if previous := latest.Load(); !bytes.Equal(message, previous.message) {
			latest.Store(&published{message, make(chan struct{})})
			close(previous.replaced)
		}
		sleep(ctx, 2*pauseAfter(len(message)))
	}
}

func (s *Site) authenticate(c *caller) (conn *tls.Conn, name string, err error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, "", err
	}
	_ = c.SetDeadline(time.Now().Add(handshakeTimeout))
	defer func() { _ = c.SetDeadline(time.Time{}) }()
	conn = tls.Server(c, config)
	name, err = handshake(conn)
	return conn, name, err
}

// isMemberIP reports whether a connection comes from an address that this node dials.
func (s *Site) isMemberIP(remote net.Addr) bool {
	ip := ipOf(remote.String())
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.dialers, func(d *dialer) bool { return ipOf(d.address) == ip })
}

// addWatcher reports whether the node is a member. If it has too many connections, the oldest gives way.
func (s *Site) addWatcher(name string, w *watcher) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.peers[name]
	if p == nil {
		return false
	}
	if len(p.watchers) == maxWatchers {
		p.watchers[0].close()
		p.watchers = slices.Delete(p.watchers, 0, 1)
	}
	p.watchers = append(p.watchers, w)
	return true
}

func (s *Site) removeWatcher(name string, w *watcher) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if p := s.peers[name]; p != nil {
		p.watchers = slices.DeleteFunc(p.watchers, func(other *watcher) bool { return other == w })
	}
}

// send writes the latest report, and then each newer one and the heartbeats, until the watcher stalls or ctx ends.
func send(ctx context.Context, conn net.Conn, latest *atomic.Pointer[published]) {
	timer := time.NewTimer(heartbeatEvery)
	defer timer.Stop()
	for sent := (*published)(nil); ctx.Err() == nil; {
		message := heartbeat
		if current := latest.Load(); current != sent {
			sent, message = current, current.message
		}
		_ = conn.SetWriteDeadline(time.Now().Add(silentAfter))
		if _, err := conn.Write(message); err != nil {
			return
		}
		// All watchers' heartbeats fall on the full second, so that the process wakes once for them.
		timer.Reset(heartbeatEvery - time.Duration(time.Now().Nanosecond()))
		select {
		case <-ctx.Done():
		case <-sent.replaced:
		case <-timer.C:
		}
	}
}
