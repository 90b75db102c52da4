package proxy

import (
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

type noMetrics struct{ Metrics }

func (noMetrics) Answered(string, string, int, time.Duration) {}

func newTestExchange(t *testing.T, path string) (*exchange, *httptest.ResponseRecorder) {
	p := New(Options{Metrics: noMetrics{}, Log: slog.New(slog.DiscardHandler), Stopping: t.Context()})
	w := httptest.NewRecorder()
	x := p.parse(w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, path, nil))
	release, _ := x.limit()
	t.Cleanup(release)
	t.Cleanup(func() { x.finish(x.HTTP) })
	t.Cleanup(x.makeStoppable())
	return x, w
}

func (x *exchange) relayedAnswer(contentType string, body io.Reader, size int64) *answer {
	header := http.Header{"Content-Type": {contentType}}
	return &answer{source: fromUpstream, code: http.StatusOK, header: header, body: body, size: size, reservation: &x.reservation}
}

func TestTheTapFinishesBeforeTheClientHasTheLastByte(t *testing.T) {
	x, w := newTestExchange(t, "/api/v1/things")
	a := x.relayedAnswer(wire.MediaJSON, iotest.OneByteReader(strings.NewReader("whole")), 5)
	var tapped, sentMeanwhile string
	a.tap = func(body io.Reader) {
		data, _ := io.ReadAll(body)
		tapped, sentMeanwhile = string(data), w.Body.String()
	}
	if err := x.respond(a); err != nil || tapped != "whole" || sentMeanwhile != "whol" || w.Body.String() != "whole" {
		t.Errorf("the tap read %q while %q was sent, and then %q was: %v", tapped, sentMeanwhile, w.Body, err)
	}
}

func TestATapThatGivesUpCostsTheClientNothing(t *testing.T) {
	x, w := newTestExchange(t, "/api/v1/things")
	a := x.relayedAnswer(wire.MediaJSON, strings.NewReader("whole"), -1)
	a.tap = func(body io.Reader) { _, _ = io.CopyN(io.Discard, body, 2) }
	if err := x.respond(a); err != nil || w.Body.String() != "whole" {
		t.Errorf("got %q, %v", w.Body, err)
	}
}

func TestABodyThatBreaksOffIsCutShort(t *testing.T) {
	for _, tap := range []func(io.Reader){nil, func(body io.Reader) { _, _ = io.ReadAll(body) }} {
		x, _ := newTestExchange(t, "/api/v1/things")
		a := x.relayedAnswer(wire.MediaJSON, io.MultiReader(strings.NewReader("{"), iotest.ErrReader(io.ErrUnexpectedEOF)), -1)
		a.tap = tap
		if err := x.respond(a); err == nil || !x.cutShort {
			t.Errorf("with a tap: %t, the response ended cleanly: %v", tap != nil, err)
		}
	}
}

func TestAWatchEndsBetweenFrames(t *testing.T) {
	const frame = `{"type":"ADDED","object":{"kind":"Thing","apiVersion":"v1","metadata":{"name":"a"}}}` + "\n"
	for name, c := range map[string]struct {
		body, want string
		expire     bool
	}{
		"when the link breaks in one": {body: frame + frame[:30], want: frame},
		"unless one is malformed":     {body: frame + `{"type":"NEW"} more`, want: frame + `{"type":"NEW"} more`},
		"with a 410 when it expires":  {body: frame, want: `{"type":"ERROR"`, expire: true},
	} {
		x, w := newTestExchange(t, "/api/v1/things?watch=1")
		a := x.relayedAnswer(wire.MediaJSON, strings.NewReader(c.body), -1)
		x.parseEvents(a)
		if c.expire {
			a.events.Stop(wire.ErrExpired)
		}
		err := x.respond(a)
		got := w.Body.String()
		if c.expire && strings.Contains(got, `"code":410`) {
			got = got[:len(c.want)]
		}
		if err != nil || x.cutShort || got != c.want {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}
