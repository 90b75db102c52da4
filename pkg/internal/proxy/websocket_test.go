package proxy

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gorilla/websocket"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// divertAll stands in for the pipeline.
type divertAll http.HandlerFunc

func (d divertAll) HandlerFor(*http.Request) (http.HandlerFunc, bool) {
	return http.HandlerFunc(d), false
}

// dialWatch opens a WebSocket to a watch that has been accepted, and whose body is written by respond.
func dialWatch(t *testing.T, respond func(*timedWriter)) (*Proxy, *websocket.Conn) {
	p := New(Options{Stopping: t.Context(), Log: slog.New(slog.DiscardHandler), Diverter: divertAll(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", wire.MediaJSON)
		w.WriteHeader(http.StatusOK)
		respond(newTimedWriter(w))
	})})
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	address := "ws://" + server.Listener.Addr().String() + "/api/v1/things?watch=1"
	conn, _, err := websocket.DefaultDialer.DialContext(t.Context(), address, http.Header{"Origin": {server.URL}}) //nolint:bodyclose // The dialer has read it.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return p, conn
}

func TestAWebSocketThatIsNotReadStalls(t *testing.T) {
	event := []byte(`{"a":"` + strings.Repeat("x", 1<<20) + "\"}\n")
	var err error
	p, _ := dialWatch(t, func(w *timedWriter) {
		_ = w.FlushError()
		w = newTimedWriter(w.ResponseWriter)
		w.writing.limit = 100 * time.Millisecond
		for i := 0; i < 1000 && err == nil; i++ {
			_, err = w.Write(event)
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	p.AwaitWebSockets(ctx)
	if ctx.Err() != nil || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the write gave %v, and the wait %v", err, ctx.Err())
	}
}

func TestAWebSocketThatIsCutShortGetsNoCloseFrame(t *testing.T) {
	_, conn := dialWatch(t, func(w *timedWriter) {
		_, _ = w.Write([]byte("{}\n{"))
		panic(http.ErrAbortHandler)
	})
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	if _, message, err := conn.ReadMessage(); err != nil || string(message) != "{}\n" {
		t.Fatalf("got %q, %v", message, err)
	}
	if _, _, err := conn.ReadMessage(); !websocket.IsCloseError(err, websocket.CloseAbnormalClosure) {
		t.Errorf("got %v", err)
	}
}
