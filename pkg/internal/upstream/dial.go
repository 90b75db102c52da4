package upstream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	// dialTimeout is generous, because a dial goes on after its request has been answered from the cache.
	dialTimeout = 30 * time.Second
	// serverHandshakeTimeout is just under the 32 s after which the API server hangs up on an unfinished handshake.
	serverHandshakeTimeout = 30 * time.Second
)

var (
	errDialTimeout = fmt.Errorf("%w: it was not made in time", errBroken)
	errDialHeldUp  = fmt.Errorf("%w: a queue on the link held up its handshake for too long", errBroken)
)

// dial is a connection that is being made.
type dial struct {
	conn *conn
	// progress is when the dial began, or when the server's name was resolved.
	progress atomicMonotime
	done     chan struct{}
	err      error
}

// waitingSince is when the dial sent what it now needs an answer to.
func (d *dial) waitingSince() monotime { return max(d.progress.load(), d.conn.heard.load()) }

// discard closes the connection once it is made.
func (d *dial) discard() {
	<-d.done
	if d.err == nil {
		d.conn.close()
	}
}

func (s *server) hostPort() string {
	return net.JoinHostPort(s.url.Hostname(), cmp.Or(s.url.Port(), "443"))
}

// connect returns a connection with room reserved for one request.
func (s *server) connect(ctx context.Context, key connKey, exclusive bool, timeout time.Duration) (*conn, error) {
	for started := now(); s.pool.timeLeft(started, dialTimeout) > 0; {
		if !exclusive {
			if c := s.reserve(key); c != nil {
				return c, nil
			}
		}
		d := s.dialFor(key, exclusive)
		err := s.awaitDial(ctx, d, timeout)
		if errors.Is(err, errDialHeldUp) {
			continue
		}
		if err != nil {
			if exclusive {
				go d.discard()
			}
			return nil, err
		}
		if d.conn.reserve() {
			return d.conn, nil
		}
		if d.conn.h2 != nil && d.conn.h2.State().StreamsActive == 0 || d.conn.h1 != nil && d.conn.h1.Err() != nil {
			return nil, fmt.Errorf("%w: it was closed at once", errBroken)
		}
	}
	return nil, fmt.Errorf("%w: none had room for the request", errBroken)
}

// stuckDial returns the running dial, if it is one that nobody should wait for any more.
func (s *server) stuckDial(key connKey) *dial {
	s.mu.Lock()
	d := s.dials[key]
	s.mu.Unlock()
	// During a silent outage any dial may have been lost, and waiting to find out would delay the recovery.
	lost := !s.isAvailable() && s.heard.load().ago() >= replyTimeout
	if d != nil && (lost || s.judgeSilence(d.waitingSince(), replyTimeout) != nil) {
		return d
	}
	return nil
}

// dialFor joins a dial that is making progress, or starts one.
func (s *server) dialFor(key connKey, exclusive bool) *dial {
	stuck := s.stuckDial(key)
	s.mu.Lock()
	defer s.mu.Unlock()
	if d := s.dials[key]; d != nil && d != stuck && !exclusive {
		return d
	}
	d := &dial{conn: &conn{server: s, connKey: key, exclusive: exclusive}, done: make(chan struct{})}
	d.conn.ctx, d.conn.cancel = context.WithCancel(s.pool.ctx)
	d.progress.store(now())
	if !exclusive {
		s.dials[key] = d
	}
	go func() {
		defer close(d.done)
		if d.err = s.establish(d); d.err != nil {
			d.conn.cancel()
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.dials[key] == d {
			delete(s.dials, key)
		}
		if d.err == nil {
			if len(s.conns) == 0 && s.period.available {
				s.pool.onReconnect()
			}
			s.conns = append(s.conns, d.conn)
		}
	}()
	return d
}

// awaitDial is the watchdog of a request that has no connection yet.
func (s *server) awaitDial(ctx context.Context, d *dial, timeout time.Duration) error {
	ticker := time.NewTicker(checkEvery)
	defer ticker.Stop()
	for {
		select {
		case <-d.done:
			return d.err
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ticker.C:
		}
		asked := d.waitingSince()
		if err := s.judgeSilence(asked, timeout); err != nil {
			return err
		}
		s.investigateSilence(asked)
	}
}

func (s *server) establish(d *dial) (err error) {
	ctx, cancel := s.pool.WithTimeout(s.pool.ctx, dialTimeout)
	defer cancel()
	defer func() {
		if err != nil && errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
			err = errDialTimeout
		}
	}()
	c := d.conn
	var resolved sync.Once
	dialer := &net.Dialer{
		// HTTP/2 pings do this job for less, except on the connections of upgrades.
		KeepAlive: 2 * time.Minute,
		Control: func(string, string, syscall.RawConn) error {
			resolved.Do(func() { d.progress.store(now()) })
			return nil
		},
	}
	tunnel, err := s.dialThroughProxy(ctx, dialer, c)
	if err != nil {
		return err
	}
	config := s.pool.options.TLS()
	config.ServerName = cmp.Or(config.ServerName, s.url.Hostname())
	config.NextProtos = []string{"h2", "http/1.1"}
	if c.exclusive {
		config.NextProtos = config.NextProtos[1:]
	}
	if c.certificate != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return c.certificate, nil
		}
	}
	secured := tls.Client(tunnel, config)
	hello := now()
	err = secured.HandshakeContext(ctx)
	if err == nil || isHandshakeAnswer(err) {
		s.noteAnswer(hello)
	}
	if hello.ago() >= serverHandshakeTimeout && s.pool.backlogged.load() > hello {
		// Even if this side has finished, the server has given up, and a write sent now would be lost.
		c.close()
		return errDialHeldUp
	}
	if err == nil {
		err = c.start(s.pool.ctx, secured)
	}
	if err == nil {
		return nil
	}
	c.close()
	// An alert may concern this one client certificate, and not the server.
	if tlsAlert(err) != "" {
		return fmt.Errorf("%w: %w: %w", errBroken, errTLS, err)
	}
	return fmt.Errorf("%w: %w", errTLS, err)
}
