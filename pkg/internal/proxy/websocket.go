package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"time"

	"golang.org/x/net/websocket"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// allWebSockets is the size of the semaphore that counts the open ones. It is no limit.
const allWebSockets = math.MaxInt64

var (
	errHandshake    = errors.New("the WebSocket handshake failed")
	errSocketClosed = errors.New("the client has closed its WebSocket")
)

// serveWebSocket serves a watch over a WebSocket, and reports whether the request was one. The WebSocket ends here: the
// pipeline and upstream see a plain watch.
func (p *Proxy) serveWebSocket(w http.ResponseWriter, r *http.Request) bool {
	watch, ok := request.ParseWebSocketWatch(r)
	if !ok {
		return false
	}
	if p.webSockets.TryAcquire(1) {
		defer p.webSockets.Release(1)
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	out := &webSocketWriter{ResponseWriter: w, handshake: watch.Handshake, clientLeft: func() { cancel(errSocketClosed) }}
	defer out.hangUp()
	completed := false
	defer func() {
		// A response that is aborted, by a panic, gets a close frame only in answer to the client's.
		if completed || errors.Is(context.Cause(ctx), errSocketClosed) {
			out.sendClose()
		}
	}()
	p.ServeHTTP(out, watch.Plain.WithContext(ctx))
	completed = true
	return true
}

// AwaitWebSockets waits until the watches over WebSockets have ended, or ctx has. http.Server's Shutdown does not.
func (p *Proxy) AwaitWebSockets(ctx context.Context) { _ = p.webSockets.Acquire(ctx, allWebSockets) }

// webSocketWriter is a response that upgrades its connection if the watch is accepted, and then sends each event as a
// message. A refusal stays plain HTTP.
type webSocketWriter struct {
	http.ResponseWriter
	handshake  *http.Request
	clientLeft func()

	// messages is set once the watch has been accepted.
	messages *wire.MessageWriter
	// conn is set once it has been taken from net/http, and socket if the handshake then succeeded.
	conn   net.Conn
	socket *websocket.Conn
}

// Unwrap lets http.ResponseController set deadlines, which go to the connection even after the upgrade.
func (w *webSocketWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// WriteHeader leaves the upgrade to the first write or flush, since only those are under the stall limit.
func (w *webSocketWriter) WriteHeader(code int) {
	encoding, known := wire.EncodingOf(w.Header().Get("Content-Type"))
	if code != http.StatusOK || !known {
		w.ResponseWriter.WriteHeader(code)
		return
	}
	w.messages = &wire.MessageWriter{Encoding: encoding, Send: func(message []byte) error {
		_, err := w.socket.Write(message)
		return err
	}}
}

func (w *webSocketWriter) Write(p []byte) (int, error) {
	if w.messages == nil {
		return w.ResponseWriter.Write(p)
	}
	if err := w.upgrade(); err != nil {
		return 0, err
	}
	return w.messages.Write(p)
}

// FlushError is what http.ResponseController calls. Messages are never buffered.
func (w *webSocketWriter) FlushError() error {
	if w.messages == nil {
		return http.NewResponseController(w.ResponseWriter).Flush()
	}
	return w.upgrade()
}

// upgrade answers the handshake, unless that has been done.
func (w *webSocketWriter) upgrade() error {
	if w.conn == nil {
		conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
		if err != nil {
			return err
		}
		w.conn = conn
		server := websocket.Server{Config: websocket.Config{Header: cacheHeaders(w.Header())}, Handler: w.opened}
		server.ServeHTTP(hijacked{w.ResponseWriter, keptOpen{conn}, buffered}, w.handshake)
	}
	if w.socket == nil {
		return errHandshake
	}
	return nil
}

func (w *webSocketWriter) opened(socket *websocket.Conn) {
	w.socket = socket
	if w.messages.Encoding == wire.Protobuf {
		socket.PayloadType = websocket.BinaryFrame
	}
	go func() {
		defer w.clientLeft()
		// Reading answers pings, and ends at a close frame. Like the API server, it ignores the client's messages.
		_, _ = io.Copy(io.Discard, socket)
	}()
}

// cacheHeaders returns those that mark an answer from the cache. The API server's 101 has none of a response's headers.
func cacheHeaders(h http.Header) http.Header {
	if h.Get(sourceHeader) == "" {
		return nil
	}
	return http.Header{sourceHeader: h[sourceHeader], "Age": h["Age"], "Warning": h["Warning"]}
}

// sendClose ends an accepted watch cleanly. By now no limit counts the request, so it has only as long as a refusal.
func (w *webSocketWriter) sendClose() {
	if w.messages == nil || w.upgrade() != nil {
		return
	}
	_ = w.conn.SetWriteDeadline(time.Now().Add(refusalLimit))
	_ = w.socket.Close()
}

func (w *webSocketWriter) hangUp() {
	if w.conn != nil {
		_ = w.conn.Close()
	}
}

// hijacked hands the library a connection that has been taken already.
type hijacked struct {
	http.ResponseWriter
	conn     net.Conn
	buffered *bufio.ReadWriter
}

func (h hijacked) Hijack() (net.Conn, *bufio.ReadWriter, error) { return h.conn, h.buffered, nil }

// keptOpen outlives the library's handler, after which the library would close it.
type keptOpen struct{ net.Conn }

func (keptOpen) Close() error { return nil }
