package site

import (
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
)

const (
	// maxHandshakes leaves room for strangers when every member connects at once, from two addresses.
	maxHandshakes = 3 * MaxNodes
	// maxHandshakeBytes is several times a long certificate chain. crypto/tls alone would buffer 256 KiB.
	maxHandshakeBytes = 32 << 10
)

var errLongHandshake = errors.New("the handshake is too long")

// caller is an accepted connection. Since a watcher sends nothing after its handshake, it limits all that is read.
type caller struct {
	net.Conn
	ip         netip.Addr
	isMemberIP bool
	unread     int
	finished   chan struct{}
}

func (c *caller) Read(p []byte) (int, error) {
	if c.unread == 0 {
		return 0, errLongHandshake
	}
	n, err := c.Conn.Read(p[:min(len(p), c.unread)])
	c.unread -= n
	return n, err
}

// handshakes bounds the connections whose callers are not yet known. To turn new ones away at the limit would let a
// stranger keep the members out, so an old one gives way.
type handshakes struct {
	mu sync.Mutex
	// callers is in order of arrival.
	callers []*caller
}

// admit waits until there is room for a connection. The caller must be passed to finish.
func (h *handshakes) admit(raw net.Conn, isMemberIP bool) *caller {
	c := &caller{raw, ipOf(raw.RemoteAddr().String()), isMemberIP, maxHandshakeBytes, make(chan struct{})}
	h.mu.Lock()
	var evicted *caller
	if len(h.callers) >= maxHandshakes {
		evicted = h.leastDeserving()
	}
	h.callers = append(h.callers, c)
	h.mu.Unlock()
	if evicted != nil {
		evicted.Close()
		<-evicted.finished
	}
	return c
}

// leastDeserving returns the oldest caller from the address that has the most. Two from a member's do not count.
func (h *handshakes) leastDeserving() *caller {
	counts := map[netip.Addr]int{}
	for _, c := range h.callers {
		counts[c.ip]++
	}
	excess := func(c *caller) int {
		if c.isMemberIP {
			return counts[c.ip] - 2
		}
		return counts[c.ip]
	}
	return slices.MaxFunc(h.callers, func(a, b *caller) int { return excess(a) - excess(b) })
}

func (h *handshakes) finish(c *caller) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.callers = slices.DeleteFunc(h.callers, func(other *caller) bool { return other == c })
	close(c.finished)
}
