package integration

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const protocolHeader = "Sec-WebSocket-Protocol"

func bearerProtocol(token string) string {
	return "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))
}

func (c client) without(header string) client {
	c.header = c.header.Clone()
	c.header.Del(header)
	return c
}

// overHTTP1 returns the client's TLS settings without HTTP/2, which has no upgrades.
func (c client) overHTTP1() *tls.Config {
	config := c.transport.(*http.Transport).TLSClientConfig.Clone()
	config.NextProtos = nil
	return config
}

// watchOverWebSocket opens a watch that must be upgraded. Its stream ends with io.EOF only after a normal close frame.
func (c client) watchOverWebSocket(path string) *stream {
	c.t.Helper()
	dialer := websocket.Dialer{TLSClientConfig: c.overHTTP1(), HandshakeTimeout: patience}
	ctx, cancel := context.WithCancel(c.t.Context())
	conn, raw, err := dialer.DialContext(ctx, "wss"+strings.TrimPrefix(c.url, "https")+path, c.with("Origin", c.url).header) //nolint:bodyclose // The dialer has read it.
	if err != nil {
		c.t.Fatalf("watch %s: %v: %v", path, err, raw)
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	s := &stream{t: c.t, code: raw.StatusCode, header: raw.Header, events: make(chan event, 4096), close: cancel}
	go func() {
		defer close(s.events)
		for {
			var e event
			if e, s.err = readMessage(conn); s.err != nil {
				return
			}
			s.events <- e
		}
	}()
	return s
}

// readMessage fails unless the message is exactly one event: JSON as text, or protobuf as binary.
func readMessage(conn *websocket.Conn) (e event, err error) {
	kind, message, err := conn.ReadMessage()
	var frame metav1.WatchEvent
	mediaType := asJSON
	switch {
	case websocket.IsCloseError(err, websocket.CloseNormalClosure):
		return e, io.EOF
	case err != nil:
		return e, fmt.Errorf("no close frame: %s", err.Error())
	case kind == websocket.BinaryMessage:
		mediaType, err = asProtobuf, frame.Unmarshal(message)
	default:
		err = json.Unmarshal(message, &frame)
	}
	if err == nil {
		e.Type = watch.EventType(frame.Type)
		e.Object, err = decode(mediaType, frame.Object.Raw)
	}
	return e, err
}

// upgrading adds a handshake with a fixed key, so that two servers' answers to it can be compared.
func (c client) upgrading() client {
	return c.with("Connection", "Upgrade").with("Upgrade", "websocket").with("Origin", "https://localhost").
		with("Sec-WebSocket-Version", "13").with("Sec-WebSocket-Key", "AAECAwQFBgcICQoLDA0ODw==")
}

// transcript is all that a server sent in answer to a handshake.
type transcript struct {
	Code int
	// Header is left out of a refusal, where it has a date and an Audit-Id.
	Header http.Header
	// Bytes is a refusal's body, or the frames up to the end of the connection.
	Bytes string
}

// converse sends the request, and after an upgrade the frames, and reads until the server has finished.
func (c client) converse(path, frames string) transcript {
	c.t.Helper()
	return c.converseAfter("", path, frames)
}

// converseAfter sends the frames only once the server has sent the awaited text.
func (c client) converseAfter(awaited, path, frames string) transcript {
	c.t.Helper()
	conn, err := (&tls.Dialer{Config: c.overHTTP1()}).DialContext(c.t.Context(), "tcp", strings.TrimPrefix(c.url, "https://"))
	check(c.t, err)
	defer conn.Close()
	check(c.t, conn.SetDeadline(time.Now().Add(patience)))
	request, err := http.NewRequestWithContext(c.t.Context(), http.MethodGet, c.url+path, nil)
	check(c.t, err)
	request.Header = c.header
	check(c.t, request.Write(conn))
	reader := bufio.NewReader(conn)
	raw, err := http.ReadResponse(reader, request)
	check(c.t, err)
	defer raw.Body.Close()
	got, rest := transcript{Code: raw.StatusCode}, io.Reader(raw.Body)
	var all bytes.Buffer
	if got.Code == http.StatusSwitchingProtocols {
		got.Header, rest = raw.Header, reader
		for chunk := make([]byte, 64<<10); !bytes.Contains(all.Bytes(), []byte(awaited)); {
			n, err := reader.Read(chunk)
			check(c.t, err)
			all.Write(chunk[:n])
		}
		_, err = io.WriteString(conn, frames)
		check(c.t, err)
	}
	_, err = all.ReadFrom(rest)
	check(c.t, err)
	got.Bytes = all.String()
	return got
}
