package controller

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var errBroken = errors.New("broken")

// sick has no page, and a check that fails.
type sick struct{}

func (sick) Name() string                   { return "sick" }
func (sick) Run(ctx context.Context)        { <-ctx.Done() }
func (sick) DebuggingHandler() http.Handler { return nil }
func (sick) CheckHealth() error             { return errBroken }

// manage returns a manager of one controller, whose set-up fails with each error in turn.
func manage(t *testing.T, phase Phase, enabled bool, failures ...error) *Manager {
	setUp := func(context.Context) (_ Interface, _ bool, err error) {
		if len(failures) > 0 {
			err, failures = failures[0], failures[1:]
		}
		return sick{}, enabled, err
	}
	online := make(chan struct{})
	close(online)
	registrations := []Registration{{Name: "sick", Phase: phase, Init: setUp}}
	m := NewManager(registrations, func() <-chan struct{} { return online }, slog.New(slog.DiscardHandler))
	t.Cleanup(m.Wait)
	return m
}

func TestOtherSetUpErrorsAreFatalInBothPhases(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := manage(t, BeforeServing, true, errBroken).Start(t.Context(), BeforeServing); !errors.Is(err, errBroken) {
			t.Errorf("before serving: got %v", err)
		}
		late := manage(t, AfterServing, true, errBroken)
		if err := errors.Join(late.Start(t.Context(), BeforeServing), late.Start(t.Context(), AfterServing)); err != nil {
			t.Fatal(err)
		}
		if err := <-late.Fatal(); !errors.Is(err, errBroken) {
			t.Errorf("after serving: got %v", err)
		}
	})
}

func TestControllerStartsOnceTransientErrorsHavePassed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := manage(t, BeforeServing, true,
			&upstream.OfflineError{}, &meta.NoKindMatchError{}, &fetch.StatusError{Code: http.StatusForbidden})
		if err := m.Start(t.Context(), BeforeServing); err != nil || m.Running("sick") != nil {
			t.Fatalf("got %v and %v, want it to wait", err, m.Running("sick"))
		}
		time.Sleep(time.Minute)
		if got := m.CheckHealth(); !slices.Equal(got, []Check{{"sick", errBroken}}) {
			t.Errorf("got the checks %v", got)
		}
		if m.DebuggingHandler("sick") != nil {
			t.Error("it still has the page of a controller that waits")
		}
	})
}

func TestDisabledControllerDoesNotRun(t *testing.T) {
	m := manage(t, BeforeServing, false)
	if err := m.Start(t.Context(), BeforeServing); err != nil || m.Running("sick") != nil {
		t.Fatalf("got %v and %v", err, m.Running("sick"))
	}
}
