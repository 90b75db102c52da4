package upstream

import "time"

const (
	// idlePingAfter finds a dead link under connections that only carry watches.
	idlePingAfter   = 45 * time.Second
	idlePingTimeout = 10 * time.Second
)

// keepAlive closes an HTTP/2 connection that has died unnoticed. HTTP/2's own health check would also close one whose
// ping is only held up by a queue.
func (c *conn) keepAlive() {
	for sleep(c.ctx, idlePingAfter-c.heard.load().ago()) {
		if c.heard.load().ago() >= idlePingAfter && !c.answersPing() {
			c.close()
			return
		}
	}
}

func (c *conn) answersPing() bool {
	asked := now()
	c.ping()
	for sleep(c.ctx, pingAfter) && c.heard.load() < asked {
		if c.server.judgeSilence(asked, idlePingTimeout) != nil {
			return false
		}
		// No request is waiting, so a round trip that is merely long is not worth more traffic.
		if asked.ago() >= replyTimeout {
			c.server.investigateSilence(asked)
		}
	}
	return true
}
