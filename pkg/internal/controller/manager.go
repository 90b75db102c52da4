package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// Phase says when a controller is set up.
type Phase int

// The phases.
const (
	// BeforeServing is for the controllers that the proxy hands work to. Their set-up may not use the network.
	BeforeServing Phase = iota
	// AfterServing is for all others, which are set up in the background.
	AfterServing
)

// InitFunc sets a controller up. It returns enabled false if there is nothing for the controller to do. It is called
// again after an error that may go away by itself, such as a missing CRD. Any other error ends the process.
type InitFunc func(ctx context.Context) (controller Interface, enabled bool, err error)

// Registration tells the manager how to start one controller.
type Registration struct {
	Name  string
	Phase Phase
	Init  InitFunc
}

// Manager sets controllers up and runs them.
type Manager struct {
	registrations []Registration
	online        func() <-chan struct{}
	log           *slog.Logger
	group         sync.WaitGroup
	fatal         chan error

	mu      sync.Mutex
	running map[string]Interface
	// waiting says, by name, why a controller could not be set up yet.
	waiting map[string]string
}

// NewManager starts nothing. online returns a channel that is closed while an API server is available.
func NewManager(registrations []Registration, online func() <-chan struct{}, log *slog.Logger) *Manager {
	return &Manager{
		registrations: registrations, online: online, log: log, fatal: make(chan error, len(registrations)),
		running: map[string]Interface{}, waiting: map[string]string{},
	}
}

// Start sets up one phase's controllers, which run until ctx ends. Those of
// AfterServing are set up in the background, and their errors go to Fatal.
func (m *Manager) Start(ctx context.Context, phase Phase) error {
	for _, r := range m.registrations {
		if r.Phase != phase {
			continue
		}
		if phase == BeforeServing {
			done, err := m.trySetUp(ctx, r)
			if err != nil {
				return err
			}
			if done {
				continue
			}
		}
		m.group.Go(func() {
			if err := m.setUpWithRetries(ctx, r); err != nil && ctx.Err() == nil {
				m.fatal <- err
			}
		})
	}
	return nil
}

// Fatal delivers a set-up error that must end the process.
func (m *Manager) Fatal() <-chan error { return m.fatal }

// Wait returns once every controller has stopped.
func (m *Manager) Wait() { m.group.Wait() }

func (m *Manager) setUpWithRetries(ctx context.Context, r Registration) error {
	// The first attempt is made even offline, so that the controller's page can say why it is waiting.
	if done, err := m.trySetUp(ctx, r); done || err != nil {
		return err
	}
	return Backoff(FirstRetry, MaxRetry).DelayFunc().Until(ctx, false, true, func(ctx context.Context) (bool, error) {
		select {
		case <-m.online():
			return m.trySetUp(ctx, r)
		case <-ctx.Done():
			return true, nil
		}
	})
}

// trySetUp makes one attempt, and reports whether the controller is now running or will never need to.
func (m *Manager) trySetUp(ctx context.Context, r Registration) (done bool, err error) {
	controller, enabled, err := r.Init(ctx)
	reason := transientReason(err)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err != nil && ctx.Err() != nil:
		return true, nil
	case reason != "":
		// An outage does not replace a more telling reason, which would be logged again after each reconnect.
		if m.waiting[r.Name] != reason && (reason != unreachable || m.waiting[r.Name] == "") {
			m.log.Info("controller is waiting", "controller", r.Name, "reason", reason)
			m.waiting[r.Name] = reason
		}
		return false, nil
	case err != nil:
		return false, fmt.Errorf("controller %s: %w", r.Name, err)
	}
	delete(m.waiting, r.Name)
	if enabled {
		m.log.Info("controller started", "controller", r.Name)
		m.running[r.Name] = controller
		m.group.Go(func() { controller.Run(ctx) })
	}
	return true, nil
}

const unreachable = "the API server does not answer"

// transientReason describes a set-up error that may go away by itself. It returns "" for any other.
func transientReason(err error) string {
	var offline *upstream.OfflineError
	var noCredential *upstream.CredentialError
	switch code := fetch.Code(err); {
	case errors.As(err, &noCredential):
		return "the node has no credential"
	case meta.IsNoMatchError(err):
		return "its CRD is not installed"
	case code == http.StatusForbidden, code == http.StatusUnauthorized:
		return "the node may not read what it needs"
	case errors.As(err, &offline), errors.Is(err, upstream.ErrRequestFailed), errors.Is(err, context.DeadlineExceeded),
		code == http.StatusTooManyRequests, code >= http.StatusInternalServerError:
		return unreachable
	}
	return ""
}

// Running returns the controller of that name, or nil.
func (m *Manager) Running(name string) Interface {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.running[name]
}

type waitingPage struct {
	Waiting string `json:"waiting"`
}

// DebuggingHandler returns a controller's page, or nil.
func (m *Manager) DebuggingHandler(name string) http.Handler {
	m.mu.Lock()
	defer m.mu.Unlock()
	if debuggable, ok := m.running[name].(Debuggable); ok {
		return debuggable.DebuggingHandler()
	}
	if reason := m.waiting[name]; reason != "" {
		return JSONPage(func() waitingPage { return waitingPage{reason} })
	}
	return nil
}

// Check is the result of one named health check.
type Check struct {
	Name string
	Err  error
}

// CheckHealth runs the controllers' checks.
func (m *Manager) CheckHealth() []Check {
	var checks []Check
	for _, r := range m.registrations {
		if checkable, ok := m.Running(r.Name).(HealthCheckable); ok {
			checks = append(checks, Check{r.Name, checkable.CheckHealth()})
		}
	}
	return checks
}
