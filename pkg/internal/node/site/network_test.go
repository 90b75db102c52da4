package site

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"
)

// lan is a network in memory. As with TCP, a connection keeps its bytes in order and holds them while its hosts are
// apart, and a lost SYN is sent again only after a long time.
type lan struct {
	done chan struct{}

	mu        sync.Mutex
	changed   chan struct{}
	listeners map[netip.AddrPort]*listener
	// sides splits the network: hosts reach each other only from the same side. A host on side -1 reaches none.
	sides map[netip.Addr]int
	// names is DNS.
	names map[string]netip.Addr
	// delay returns how long the next packet takes.
	delay func() time.Duration
	dials int
}

func newLAN() *lan {
	return &lan{
		done: make(chan struct{}), changed: make(chan struct{}), listeners: map[netip.AddrPort]*listener{},
		sides: map[netip.Addr]int{}, names: map[string]netip.Addr{}, delay: func() time.Duration { return time.Millisecond },
	}
}

func (l *lan) set(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *lan) move(ip string, side int) { l.set(func() { l.sides[netip.MustParseAddr(ip)] = side }) }
func (l *lan) unplug(ip string)         { l.move(ip, -1) }
func (l *lan) plug(ip string)           { l.move(ip, 0) }

func (l *lan) joins(a, b netip.Addr) bool {
	return a == b || l.sides[a] == l.sides[b] && l.sides[a] >= 0
}

// awaitRoute reports false if the test ends first.
func (l *lan) awaitRoute(a, b netip.Addr) bool {
	for {
		l.mu.Lock()
		joined, changed := l.joins(a, b), l.changed
		l.mu.Unlock()
		if joined {
			return true
		}
		select {
		case <-changed:
		case <-l.done:
			return false
		}
	}
}

type listener struct {
	lan       *lan
	addresses []netip.AddrPort
	backlog   chan net.Conn
	closed    chan struct{}
	once      sync.Once
}

func (l *lan) listen(ips ...string) *listener {
	ln := &listener{lan: l, backlog: make(chan net.Conn, 1024), closed: make(chan struct{})}
	l.set(func() {
		for _, ip := range ips {
			address := netip.AddrPortFrom(netip.MustParseAddr(ip), DefaultPort)
			ln.addresses, l.listeners[address] = append(ln.addresses, address), ln
		}
	})
	return ln
}

func (ln *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(ln.addresses[0]) }

func (ln *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-ln.backlog:
		return conn, nil
	case <-ln.closed:
		return nil, net.ErrClosed
	}
}

func (ln *listener) Close() error {
	ln.once.Do(func() {
		ln.lan.set(func() {
			for _, address := range ln.addresses {
				delete(ln.lan.listeners, address)
			}
			for len(ln.backlog) > 0 {
				select {
				case conn := <-ln.backlog:
					conn.Close()
				default:
				}
			}
		})
		close(ln.closed)
	})
	return nil
}

// dialerAt returns the Dial of a host.
func (l *lan) dialerAt(ip string) func(ctx context.Context, network, address string) (net.Conn, error) {
	from := netip.AddrPortFrom(netip.MustParseAddr(ip), 40000)
	return func(ctx context.Context, _, address string) (net.Conn, error) {
		conn, err := l.connect(from, address)
		if conn == nil && err == nil {
			if sleep(ctx, time.Minute) {
				return nil, &net.OpError{Op: "dial", Err: syscall.ETIMEDOUT}
			}
			return nil, &net.OpError{Op: "dial", Err: ctx.Err()}
		}
		return conn, err
	}
}

// connect returns neither a connection nor an error if the SYN is lost.
func (l *lan) connect(from netip.AddrPort, address string) (net.Conn, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dials++
	to, err := netip.ParseAddrPort(address)
	if err != nil {
		host, _, _ := net.SplitHostPort(address)
		if to = netip.AddrPortFrom(l.names[host], DefaultPort); !to.IsValid() {
			return nil, &net.OpError{Op: "dial", Err: &net.DNSError{Err: "server misbehaving", Name: host}}
		}
	}
	if !l.joins(from.Addr(), to.Addr()) {
		return nil, nil
	}
	ln := l.listeners[to]
	if ln == nil {
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	client, clientWire := net.Pipe()
	server, serverWire := net.Pipe()
	l.carry(clientWire, serverWire, from.Addr(), to.Addr())
	l.carry(serverWire, clientWire, from.Addr(), to.Addr())
	ln.backlog <- endOf{server, from}
	return endOf{client, to}, nil
}

type endOf struct {
	net.Conn
	remote netip.AddrPort
}

func (e endOf) RemoteAddr() net.Addr { return net.TCPAddrFromAddrPort(e.remote) }

// carry moves one direction of a connection. Once its window is full, the sender's writes block.
func (l *lan) carry(from, to net.Conn, a, b netip.Addr) {
	type packet struct {
		data    []byte
		arrives time.Time
	}
	window := make(chan packet, 64)
	go func() {
		defer close(window)
		buffer := make([]byte, 4096)
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			l.mu.Lock()
			arrives := time.Now().Add(l.delay())
			l.mu.Unlock()
			window <- packet{append([]byte(nil), buffer[:n]...), arrives}
		}
	}()
	go func() {
		defer to.Close()
		for p := range window {
			if time.Sleep(time.Until(p.arrives)); l.awaitRoute(a, b) {
				_, _ = to.Write(p.data)
			}
		}
		l.awaitRoute(a, b)
	}()
}
