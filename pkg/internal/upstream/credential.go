package upstream

import (
	"context"
	"crypto/tls"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// obtainTimeout bounds a request's wait for its credential. It is above an exec plugin's own limit.
	obtainTimeout = 45 * time.Second
	// quietWhileObtaining is how long a server may go unheard during that wait before it is probed.
	quietWhileObtaining = 500 * time.Millisecond
)

// Credential is what a request authenticates with. A token travels only on connections that have no client certificate.
type Credential struct {
	Certificate *tls.Certificate
	Token       string
	// Identity is whose the token is, or empty until that is known.
	Identity string
	// Source is set in place of the above for a credential that must first be obtained.
	Source Source
	// Failure is set in place of all else once Obtain has failed. It is the error of any request with this credential.
	Failure error
}

// Source gives a credential that may have to be waited for, such as an exec plugin's.
type Source interface {
	// Obtain returns a certificate or a token. It gives up as soon as ctx ends.
	Obtain(ctx context.Context) (Credential, error)
	// Last returns the latest credential, which may have expired, or an empty one. It does not wait.
	Last() Credential
	// Rejected is told of a 401 from the API server.
	Rejected(Credential)
}

// CredentialError is the failure of a Source while the link is up. It wraps the 503 that a caller is given.
type CredentialError struct{ *apierrors.StatusError }

func (e *CredentialError) Unwrap() error { return e.StatusError }

// Held returns what there is of the credential without waiting.
func (c Credential) Held() Credential {
	if c.Source != nil {
		return c.Source.Last()
	}
	return c
}

// Obtain waits for a credential that has a Source. That is likely to need the network too, so an outage ends the wait,
// with an *OfflineError. A failure while the link is up is a *CredentialError.
func (p *Pool) Obtain(ctx context.Context, credential Credential) (Credential, error) {
	if credential.Source == nil {
		return credential, credential.Failure
	}
	if outage := p.Outage(); outage != nil {
		return Credential{}, outage
	}
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watcher := time.AfterFunc(checkEvery, func() { cancel(p.watchLink(waiting)) })
	defer watcher.Stop()
	obtained, err := credential.Source.Obtain(waiting)
	if err == nil {
		return obtained, nil
	}
	cancel(nil)
	// No request gets as far as the link now, so nothing else would notice that it has failed.
	outage := p.confirmOutage(ctx)
	switch {
	case ctx.Err() != nil:
		return Credential{}, ctx.Err()
	case outage != nil:
		return Credential{}, outage
	}
	return Credential{}, &CredentialError{apierrors.NewServiceUnavailable("holdfast: " + err.Error())}
}

// watchLink returns when a wait for a credential should end, and why.
func (p *Pool) watchLink(ctx context.Context) error {
	for started := now(); p.timeLeft(started, obtainTimeout) > 0; {
		if outage := p.Outage(); outage != nil {
			return outage
		}
		for _, s := range p.servers {
			if s.heard.load().ago() >= quietWhileObtaining {
				s.verify(0)
			}
		}
		if !sleep(ctx, checkEvery) {
			return ctx.Err()
		}
	}
	return fmt.Errorf("no credential came within %v", obtainTimeout)
}
