package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// Phase says when a controller is set up.
type Phase int

// The phases.
const (
	// BeforeServing controllers must be set up without the network.
	BeforeServing Phase = iota
	AfterServing
)

// Registration is one line of the registry.
type Registration struct {
	Name  string
	Phase Phase
	Init  InitFunc
}

// Select returns the registrations that a --controllers list turns on.
func Select(registry []Registration, terms []string) ([]Registration, error) {
	var names []string
	for _, r := range registry {
		names = append(names, r.Name)
	}
	on, err := toggle.Select(terms, names)
	var selected []Registration
	for _, r := range registry {
		if on[r.Name] {
			selected = append(selected, r)
		}
	}
	return selected, err
}

// Manager sets controllers up and runs them.
type Manager struct {
	env      Environment
	selected []Registration
	group    sync.WaitGroup
	fatal    chan error

	mu      sync.Mutex
	running map[string]Interface
	// waiting holds why a controller could not be set up yet.
	waiting map[string]string
}

// NewManager starts nothing.
func NewManager(env Environment, selected []Registration) *Manager {
	return &Manager{env: env, selected: selected, fatal: make(chan error, len(selected)), running: map[string]Interface{}, waiting: map[string]string{}}
}

// Start sets up one phase's controllers, which run until ctx ends. Those of
// AfterServing are set up in the background, and their errors go to Fatal.
func (m *Manager) Start(ctx context.Context, phase Phase) error {
	for _, r := range m.selected {
		if r.Phase != phase {
			continue
		}
		if phase == BeforeServing {
			if settled, err := m.try(ctx, r); err != nil {
				return err
			} else if settled {
				continue
			}
		}
		m.group.Go(func() {
			if err := m.persist(ctx, r); err != nil {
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

func (m *Manager) persist(ctx context.Context, r Registration) error {
	for wait := FirstRetry; ; wait = min(2*wait, MaxRetry) {
		if settled, err := m.try(ctx, r); settled || err != nil {
			return err
		}
		if !Sleep(ctx, Jitter(wait)) {
			return nil
		}
		select {
		case <-m.env.Pool.Online():
		case <-ctx.Done():
			return nil
		}
	}
}

// try reports whether the controller is running, or will never need to.
func (m *Manager) try(ctx context.Context, r Registration) (bool, error) {
	controller, enabled, err := r.Init(ctx, m.env)
	reason := passing(err)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case err != nil && ctx.Err() != nil:
		return true, nil
	case reason != "":
		if m.waiting[r.Name] != reason && (reason != unreachable || m.waiting[r.Name] == "") {
			m.env.Log.Info("controller is waiting", "controller", r.Name, "reason", reason)
			m.waiting[r.Name] = reason
		}
		return false, nil
	case err != nil:
		return false, fmt.Errorf("controller %s: %w", r.Name, err)
	}
	if delete(m.waiting, r.Name); enabled {
		m.env.Log.Info("controller started", "controller", r.Name)
		m.running[r.Name] = controller
		m.group.Go(func() { controller.Run(ctx) })
	}
	return true, nil
}

const unreachable = "the API server does not answer"

// passing returns why a set-up error may go away by itself, or "".
func passing(err error) string {
	var offline *upstream.OfflineError
	switch code := fetch.Code(err); {
	case meta.IsNoMatchError(err):
		return "its CRD is not installed"
	case code == http.StatusForbidden, code == http.StatusUnauthorized:
		return "the node may not read what it needs"
	case errors.As(err, &offline), errors.Is(err, context.DeadlineExceeded), code == http.StatusTooManyRequests, code >= http.StatusInternalServerError:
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
	for _, r := range m.selected {
		if checkable, ok := m.Running(r.Name).(HealthCheckable); ok {
			checks = append(checks, Check{r.Name, checkable.CheckHealth()})
		}
	}
	return checks
}
