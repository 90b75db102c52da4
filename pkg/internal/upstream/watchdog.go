package upstream

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// pingAfter is how long a request waits in silence before it asks for a sign of life.
	pingAfter = time.Second
	// silenceTimeout leaves room for a 3 s round trip after the ping, and for an answer from the cache within 5 s.
	silenceTimeout = 4500 * time.Millisecond
	// replyTimeout is the part of that which the ping has for its reply.
	replyTimeout = silenceTimeout - pingAfter
	// checkEvery is how often a waiting request looks at what has been received.
	checkEvery = 100 * time.Millisecond
)

// watchdog tells a slow server from a dead link while an attempt waits. Any byte received proves that the link is up.
type watchdog struct {
	// answered is set once the response's headers have arrived.
	answered atomic.Bool

	mu sync.Mutex
	// timer is nil unless the watchdog is running.
	timer   *time.Timer
	started monotime
	// pinged is when the unanswered ping was sent, or zero.
	pinged monotime
}

func (w *watchdog) start(a *attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.started = now() - monotime(a.headStart)
	w.timer = time.AfterFunc(pingAfter-a.headStart, func() { w.check(a) })
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// check counts silence only from the ping, so that a process that was itself stalled does not blame the link.
func (w *watchdog) check(a *attempt) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	s, heard := a.server, a.conn.lastHeard()
	gotReply := w.pinged != 0 && heard >= w.pinged
	if gotReply {
		w.pinged = 0
	}
	if !a.isProbe() && !w.answered.Load() && (gotReply || w.pinged == 0 && w.started.ago() > 2*pingAfter) {
		// The link is up, so it is the server that is slow.
		s.verifyIfDue()
	}
	// Over HTTP/1.1 a probe takes the place of the ping, so a probe itself has no way to ask.
	canAsk := a.conn.canPing() || !a.isProbe()
	switch {
	case w.pinged == 0 && max(heard, w.started).ago() >= pingAfter:
		w.pinged = now()
		if canAsk {
			a.conn.ping()
		}
		s.probeOthers()
	case w.pinged != 0 && canAsk:
		if err := s.judgeSilence(w.pinged, a.timeout-pingAfter); err != nil {
			a.giveUp(err)
			return
		}
		s.investigateSilence(w.pinged)
	}
	w.timer.Reset(checkEvery)
}

func (a *attempt) giveUp(verdict error) {
	// What follows the failure, a probe or another try, must not pick this connection.
	a.conn.leavePool()
	a.cancel(verdict)
	go func() {
		// The outage comes first, so that the connection's other requests are not retried on a dead link.
		if errors.Is(verdict, errSilent) && !a.isProbe() {
			a.server.report(a.period, errSilent)
		}
		a.conn.close()
	}()
}
