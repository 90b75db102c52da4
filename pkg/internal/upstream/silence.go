package upstream

import (
	"fmt"
	"time"
)

// This file says what it means that one connection is silent. While others deliver, its reply may only be waiting in a
// queue behind their bytes, and on a thin link that can take minutes. But queues keep their order: once something that
// was sent later has been answered, the reply is not coming.

const (
	// reorderWindow is how much later something must have been sent for its answer to prove that.
	reorderWindow = monotime(500 * time.Millisecond)
	// maxQueueing is the longest that anything waits for a queue.
	maxQueueing = 10 * time.Minute
)

var errStranded = fmt.Errorf("%w: it is silent while others are not", errBroken)

// hasAnsweredSince reports whether the server has answered anything that was sent clearly after that time.
func (s *server) hasAnsweredSince(asked monotime) bool {
	return s.answered.load() > asked+reorderWindow
}

// judgeSilence is for a connection that has had no reply to what it sent at asked. It returns errStranded if only that
// connection is dead, errSilent if the server is, and nil while the reply may still come.
func (s *server) judgeSilence(asked monotime, patience time.Duration) error {
	switch {
	case asked.ago() < patience:
		return nil
	case s.hasAnsweredSince(asked), asked.ago() >= maxQueueing:
		return errStranded
	case s.heard.load().ago() >= patience && !s.mayBeBehindAnotherServer(asked, patience):
		return errSilent
	}
	s.pool.backlogged.store(now())
	return nil
}

// mayBeBehindAnotherServer allows for the servers' sharing one link.
func (s *server) mayBeBehindAnotherServer(asked monotime, patience time.Duration) bool {
	for _, other := range s.peers() {
		if other.heard.load().ago() < patience && !other.hasAnsweredSince(max(asked, s.heard.load())) {
			return true
		}
	}
	return false
}

// peers returns the other servers that count as available. An unavailable server has none, since no request waits for
// it.
func (s *server) peers() (peers []*server) {
	for _, other := range s.pool.servers {
		if other != s && other.isAvailable() && s.isAvailable() {
			peers = append(peers, other)
		}
	}
	return peers
}

// investigateSilence sends what judgeSilence needs the answers to. It may be called often.
func (s *server) investigateSilence(asked monotime) {
	if asked.ago() < pingAfter || s.hasAnsweredSince(asked) {
		return
	}
	s.pingAll()
	heard := s.heard.load()
	if heard > asked && asked.ago() >= replyTimeout && s.testDialled.raise(asked+reorderWindow, now()) {
		// The connections that deliver may have long queues of their own, or no ping. A new one has neither.
		go s.dialFor(connKey{certificate: probeOnly}, true).discard()
	}
	if heard.ago() >= pingAfter {
		s.probeOthers()
		for _, other := range s.peers() {
			if !other.hasAnsweredSince(max(asked, heard)) {
				other.pingAll()
			}
		}
	}
}

func (s *server) pingAll() {
	for _, c := range s.connections() {
		if !c.exclusive {
			c.ping()
		}
	}
}
