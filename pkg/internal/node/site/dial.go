package site

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"
)

const (
	redialEvery = 250 * time.Millisecond
	// maxRedialPause applies where handshakes lead nowhere, since they cost both ends far more than a refused SYN.
	maxRedialPause = 2 * time.Second
	// dialTimeout ends a dial before TCP starts to back off, so that a node that returns is found at once.
	dialTimeout = time.Second
	// hostNameTimeout lets the resolver try a second server. Meanwhile the name's last address is dialled too.
	hostNameTimeout = 12 * time.Second
	// recheckEvery is how often an address that is not in use is asked who is there.
	recheckEvery = 15 * time.Second
)

var (
	errNoAnswerYet = errors.New("it has not answered yet")
	errNoAnswer    = errors.New("it does not answer")
	errNotMember   = errors.New("it does not count this node as a member: check its --site-peer or --site-label")
)

// dialer connects to one target, whenever the node there is not being heard.
type dialer struct {
	target
	created time.Time
	stop    context.CancelFunc
	// answered is the node that proved its name in the latest attempt, or "".
	answered string
	// failure is why no reports come from this address, at times when none do.
	failure error
}

func (s *Site) start(d *dialer) {
	if !s.isRunning() {
		return
	}
	ctx, stop := context.WithCancel(s.running)
	d.stop = stop
	s.goroutines.Go(func() { s.keepConnected(ctx, d) })
}

func (s *Site) keepConnected(ctx context.Context, d *dialer) {
	refusals := 0
	for s.awaitNeed(ctx, d) {
		started, pause := time.Now(), redialEvery
		reached, err := s.connect(ctx, d)
		s.mu.Lock()
		d.failure = cmp.Or(err, errQuiet)
		s.mu.Unlock()
		if err == nil {
			refusals = 0
		} else if reached {
			pause = min(redialEvery<<min(refusals, 8), maxRedialPause)
			// A few refusals are usual while two nodes learn each other's names.
			if refusals++; refusals == 5 {
				s.options.Log.Warn("cannot watch a peer", "address", d.address, "reason", err)
			}
		}
		sleep(ctx, pause-time.Since(started))
	}
}

// awaitNeed waits while the node at the dialer's address is this one, or is being heard. It returns false if ctx ends.
func (s *Site) awaitNeed(ctx context.Context, d *dialer) bool {
	recheck := time.NewTicker(recheckEvery)
	defer recheck.Stop()
	for recheckDue := false; ctx.Err() == nil; {
		s.mu.Lock()
		name, overdue := cmp.Or(d.name, d.answered), s.overdue
		needed := name == "" || name != s.options.NodeName() && !s.peers[name].isOnTime()
		if p := s.peers[name]; recheckDue && d.name == "" && (!p.isOnTime() || p.watch.dialer != d) {
			needed = true
		}
		s.mu.Unlock()
		if needed {
			return true
		}
		select {
		case <-ctx.Done():
		case <-overdue:
			recheckDue = false
		case <-recheck.C:
			recheckDue = true
		}
	}
	return false
}

// connect makes one attempt to start a watch. It reports whether anything accepted the connection.
func (s *Site) connect(ctx context.Context, d *dialer) (reached bool, err error) {
	s.mu.Lock()
	d.answered = ""
	messagesAtDial := s.messages
	s.mu.Unlock()
	config, err := s.tlsConfig()
	if err != nil {
		return true, err
	}
	raw, err := s.dial(ctx, d.address)
	if err != nil {
		return false, explain(err)
	}
	ctx, hangUp := closeWith(ctx, raw)
	var adopted *peer
	defer func() {
		if adopted == nil {
			hangUp()
		}
	}()

	_ = raw.SetDeadline(time.Now().Add(handshakeTimeout))
	conn := tls.Client(raw, config)
	name, err := handshake(conn)
	if err != nil {
		return true, explain(err)
	}
	if wanted, err := s.identify(ctx, d, name, raw.RemoteAddr()); !wanted {
		return true, err
	}
	// In TLS 1.3 the server judges the client's certificate last, so its verdict comes in place of the first message.
	messages := &reader{from: conn}
	report, err := messages.next(ctx)
	switch {
	case errors.Is(err, io.EOF):
		return true, errNotMember
	case err != nil:
		return true, explain(err)
	case report == nil:
		return true, fmt.Errorf("%w: the first is not a report", errBadMessage)
	}
	_ = raw.SetDeadline(time.Time{})

	s.mu.Lock()
	defer s.mu.Unlock()
	if w := (&watch{d, hangUp}); ctx.Err() == nil {
		if adopted = s.adopt(name, w, messagesAtDial, report); adopted != nil {
			s.goroutines.Go(func() { s.follow(ctx, adopted, w, messages) })
		}
	}
	return true, nil
}

func (s *Site) dial(ctx context.Context, address string) (net.Conn, error) {
	timeout := dialTimeout
	if !ipOf(address).IsValid() {
		timeout = hostNameTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return s.options.Dial(ctx, "tcp", address)
}

// identify takes the name that a handshake proved, and reports whether a watch of that node is wanted.
func (s *Site) identify(ctx context.Context, d *dialer, name string, remote net.Addr) (wanted bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case d.name == "":
		found := answer{Name: name}
		if !ipOf(d.address).IsValid() {
			found.Resolved = remote.String()
		}
		if err := s.learn(d.address, found); err != nil {
			return false, err
		}
	case d.name != name:
		return false, errors.New("another node answers at its address")
	case name == s.options.NodeName():
		// This node did not know its own name when it was given the members.
		s.setMembers(s.members)
	}
	d.answered = name
	return s.peers[name] != nil && !s.peers[name].isOnTime(), nil
}

// closeWith returns a context whose end closes the connection. To close it beneath TLS never waits for the other side.
func closeWith(ctx context.Context, raw net.Conn) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { raw.Close() })
	return ctx, cancel
}

// explain words a connection's failure for the operator.
func explain(err error) error {
	var dns *net.DNSError
	var op *net.OpError
	switch {
	case errors.As(err, &dns):
		return fmt.Errorf("its name cannot be resolved: %s", dns.Err)
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded):
		return errNoAnswer
	case isHangUp(err), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("it closed the connection")
	case !errors.As(err, &op):
		// An error of crypto/tls may quote a stranger's certificate, at any length.
		return errors.New(strings.Trim(fmt.Sprintf("%+.200q", err), `"`))
	case op.Op == "remote error":
		return explainAlert(op.Err)
	default:
		// The rest of the text is addresses, one of which differs at each attempt.
		return op.Err
	}
}
