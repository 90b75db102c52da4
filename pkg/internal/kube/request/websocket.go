package request

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"
)

const (
	protocolHeader = "Sec-Websocket-Protocol"
	// bearerProtocol starts a subprotocol that carries a token, for clients that cannot set Authorization.
	bearerProtocol = "base64url.bearer.authorization.k8s.io."
	// notForwarded are the handshake's headers, and Accept-Encoding, since events are not compressed on a WebSocket.
	notForwarded = "Sec-WebSocket-Key, Sec-WebSocket-Version, Sec-WebSocket-Protocol, Sec-WebSocket-Extensions, " +
		"Accept-Encoding"
)

// WebSocketWatch is a watch that asks for its events over a WebSocket.
type WebSocketWatch struct {
	// Plain asks for the same watch with no upgrade. A token that came as a subprotocol is in its Authorization header.
	Plain *http.Request
	// Handshake is the client's request, less that token, which must not be echoed.
	Handshake *http.Request
}

// ParseWebSocketWatch reports whether the request is a watch with a handshake that the API server would accept, in a
// format that Holdfast knows. Any other upgrade is for the API server to answer.
func ParseWebSocketWatch(r *http.Request) (WebSocketWatch, bool) {
	if !isWebSocketHandshake(r) {
		return WebSocketWatch{}, false
	}
	protocol, token, ok := parseProtocols(r.Header)
	if !ok {
		return WebSocketWatch{}, false
	}
	plain := r.Clone(r.Context())
	plain.Header.Del("Upgrade")
	// A proxy drops the headers that Connection names. Until then they count towards the request's size, as they must.
	plain.Header.Add("Connection", notForwarded)
	if token != "" {
		plain.Header.Set("Authorization", "Bearer "+token)
	}
	if info := Outline(plain); info.Verb != Watch || len(info.Formats) == 0 {
		return WebSocketWatch{}, false
	}
	handshake := r.Clone(r.Context())
	handshake.Header.Set(protocolHeader, protocol)
	return WebSocketWatch{Plain: plain, Handshake: handshake}, true
}

func isWebSocketHandshake(r *http.Request) bool {
	h := r.Header
	if len(h["Upgrade"]) != 1 || !strings.EqualFold(h.Get("Upgrade"), "websocket") {
		return false
	}
	// The API server insists on an Origin, but takes any.
	_, err := url.ParseRequestURI(h.Get("Origin"))
	return err == nil && r.Method == http.MethodGet && r.ProtoMajor == 1 && r.ContentLength == 0 &&
		strings.Contains(strings.ToLower(h.Get("Connection")), "upgrade") &&
		h.Get("Sec-Websocket-Key") != "" && h.Get("Sec-Websocket-Version") == "13"
}

// parseProtocols returns the subprotocol to echo, and the token, if any. The API server echoes whichever one a watch
// offers, and refuses to choose among several. A token must have one beside it.
func parseProtocols(h http.Header) (protocol, token string, ok bool) {
	offered := strings.Join(h[protocolHeader], ",")
	if !strings.Contains(offered, bearerProtocol) {
		protocol = h.Get(protocolHeader)
		return protocol, "", !strings.Contains(protocol, ",")
	}
	if strings.Count(offered, ",") != 1 || strings.Count(offered, bearerProtocol) != 1 || h["Authorization"] != nil {
		return "", "", false
	}
	bearer, protocol, _ := strings.Cut(offered, ",")
	if strings.Contains(protocol, bearerProtocol) {
		bearer, protocol = protocol, bearer
	}
	encoded, found := strings.CutPrefix(strings.TrimSpace(bearer), bearerProtocol)
	decoded, err := base64.RawURLEncoding.DecodeString(encoded)
	token = string(decoded)
	fitsHeader := token != "" && !strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' })
	return strings.TrimSpace(protocol), token, found && err == nil && fitsHeader
}
