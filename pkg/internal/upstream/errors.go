package upstream

import (
	"crypto/tls"
	"errors"
	"net"
	"strings"
	"syscall"

	"golang.org/x/net/http2"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// OfflineError means that no API server is available.
type OfflineError struct {
	Reason string
	// Sent is set if the request may have reached a server.
	Sent bool
}

func (e *OfflineError) Error() string { return e.Reason }

// IsOffline reports whether err is an OfflineError.
func IsOffline(err error) bool {
	_, offline := errors.AsType[*OfflineError](err)
	return offline
}

// ErrRequestFailed is wrapped by the error of a request that failed in transit while the link is up. Another try may
// succeed.
var ErrRequestFailed = errors.New("the request failed although the link is up")

var (
	// errBadRequest is the caller's own fault, so it is not retried and says nothing about the server.
	errBadRequest = errors.New("the request cannot be sent")
	// errBroken is the failure of one connection or stream, which says little about the server.
	errBroken      = errors.New("the connection failed")
	errSilent      = errors.New("the link is silent")
	errUnavailable = errors.New("an API server is unavailable")
	errTLS         = errors.New("TLS")
	errNotReady    = errors.New("the API server is not ready")
	errPortal      = errors.New("a portal answered in place of the API server")
	errBalancer    = errors.New("a balancer answered in place of the API server")
)

// isUnprocessed reports whether an HTTP/2 server has promised not to act on the request.
func isUnprocessed(err error) bool {
	if reset, ok := errors.AsType[http2.StreamError](err); ok {
		return reset.Code == http2.ErrCodeRefusedStream
	}
	// This error has no type. http2.GoAwayError is another one, for requests that the server may have acted on.
	return strings.Contains(err.Error(), "graceful shutdown GOAWAY")
}

// tlsAlert returns the text of the alert with which the peer ended a connection, or "". Alerts have no exported type.
func tlsAlert(err error) string {
	if remote, ok := errors.AsType[*net.OpError](err); ok && remote.Op == "remote error" {
		return remote.Err.Error()
	}
	return ""
}

// isHandshakeAnswer reports whether a handshake failed over what the peer said, and not for lack of an answer.
func isHandshakeAnswer(err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return untrusted || notTLS || tlsAlert(err) != ""
}

// isOutOfDescriptors recognizes a failure of this node, which callers can bring about by opening many connections.
func isOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// causeOf sorts the failure that began an outage by what a technician would look at next.
func causeOf(err error) status.Cause {
	_, lookupFailed := errors.AsType[*net.DNSError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	record, notTLS := errors.AsType[tls.RecordHeaderError](err)
	switch {
	case lookupFailed:
		return status.CauseDNS
	case errors.Is(err, errPortal), notTLS && string(record.RecordHeader[:]) == "HTTP/":
		return status.CausePortal
	case untrusted:
		return status.CauseCertificate
	case errors.Is(err, syscall.ECONNREFUSED), errors.Is(err, syscall.ECONNRESET):
		return status.CauseRefusal
	case errors.Is(err, syscall.ENETUNREACH), errors.Is(err, syscall.EHOSTUNREACH):
		return status.CauseNoRoute
	case errors.Is(err, errTLS):
		return status.CauseTLS
	case errors.Is(err, errNotReady), errors.Is(err, errBalancer):
		return status.CauseNotReady
	case errors.Is(err, errSilent):
		return status.CauseSilence
	}
	return status.CauseOther
}
