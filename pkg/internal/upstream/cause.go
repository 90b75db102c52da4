package upstream

import (
	"crypto/tls"
	"errors"
	"net"
	"syscall"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

var (
	errTLS      = errors.New("TLS")
	errNotReady = errors.New("the API server is not ready")
	errPortal   = errors.New("a portal answered in place of the API server")
	errBalancer = errors.New("a balancer answered in place of the API server")
)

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
