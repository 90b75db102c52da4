package env

import (
	"context"
	"net"
	"sync"
	"time"
)

// Link is a TCP relay to an API server that fails in the ways that networks do.
type Link struct {
	// Endpoint is the API server, as reached through the link.
	Endpoint
	port *Port

	mu       sync.Mutex
	changed  *sync.Cond
	listener net.Listener
	target   string
	dropping bool
	delay    time.Duration
	shape    Shape
	flows    map[*flow]struct{}
	// up leads to the server, and down from it.
	up, down bottleneck
}

// NewLink returns a working link to the server.
func NewLink(server *APIServer) (*Link, error) {
	port, err := ReservePort()
	if err != nil {
		return nil, err
	}
	l := &Link{
		Endpoint: Endpoint{URL: "https://" + port.Addr(), CAPEM: server.CAPEM},
		port:     port, target: server.Addr, flows: map[*flow]struct{}{},
	}
	l.up.link, l.down.link = l, l
	l.changed = sync.NewCond(&l.mu)
	return l, l.Restore()
}

// Addr returns the host and port of the link's near end.
func (l *Link) Addr() string { return l.port.Addr() }

// Bytes returns how much was delivered to the server, and how much from it.
func (l *Link) Bytes() (sent, received int64) { return l.up.delivered.Load(), l.down.delivered.Load() }

// Refuse resets the open connections and refuses new ones.
func (l *Link) Refuse() {
	l.update(func() {
		if l.listener != nil {
			_ = l.listener.Close()
			l.listener = nil
		}
		l.resetFlows()
	})
}

// Drop delivers nothing and tells nobody. After Restore the held bytes arrive,
// as TCP would send them again. Unlike on a dead link, connecting succeeds.
func (l *Link) Drop() { l.update(func() { l.dropping = true }) }

// Strand makes the open connections silent for ever, as a NAT that forgot them does.
func (l *Link) Strand() {
	l.update(func() {
		for f := range l.flows {
			f.stranded = true
		}
	})
}

// Reset resets the open connections. New ones work as before.
func (l *Link) Reset() { l.update(l.resetFlows) }

// Redirect resets the open connections and sends new ones to another loopback address.
func (l *Link) Redirect(addr string) {
	l.update(func() {
		l.target = addr
		l.resetFlows()
	})
}

// Delay adds to the time of each round trip, that of connecting included.
func (l *Link) Delay(roundTrip time.Duration) { l.update(func() { l.delay = roundTrip }) }

// Shape limits what the link carries from now on, on open connections too.
func (l *Link) Shape(s Shape) { l.update(func() { l.shape = s }) }

// Restore undoes Refuse and Drop.
func (l *Link) Restore() (err error) {
	l.update(func() {
		l.dropping = false
		if l.listener != nil {
			return
		}
		// A child being forked holds the old listener until it has started.
		err = Poll(5*time.Second, func() (err error) {
			l.listener, err = new(net.ListenConfig).Listen(context.Background(), "tcp", l.Addr())
			return err
		})
		if err == nil {
			go l.accept(l.listener)
		}
	})
	return err
}

// Close ends the link for good.
func (l *Link) Close() {
	l.Refuse()
	l.port.Release()
}

func (l *Link) update(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

func (l *Link) roundTrip() time.Duration { return l.delay + l.shape.RoundTrip }

func (l *Link) isRateLimited() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.shape.BitsPerSecond > 0
}

func (l *Link) resetFlows() {
	for f := range l.flows {
		f.close(true)
	}
}

func (l *Link) accept(listener net.Listener) {
	for {
		near, err := listener.Accept()
		if err != nil {
			return
		}
		l.update(func() {
			f := &flow{link: l, conns: []net.Conn{near}, opened: time.Now().Add(l.roundTrip())}
			l.flows[f] = struct{}{}
			if l.listener != listener {
				f.close(true)
			}
			go f.run(near, l.target)
		})
	}
}
