package cri

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxMessage is kubelet's own limit.
const maxMessage = 16 << 20

func newTransport(socket string) *http.Transport {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	return &http.Transport{Protocols: &protocols, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
}

// message is an encoded protobuf message.
type message []byte

func (m message) with(field protowire.Number, value []byte) message {
	return wire.AppendField(m, field, value)
}

func (m message) withNumber(field protowire.Number, value uint64) message {
	return protowire.AppendVarint(protowire.AppendTag(m, field, protowire.VarintType), value)
}

// all returns each value of a field. call has checked that the message is well-formed.
func (m message) all(field protowire.Number) (values []message) {
	_ = wire.Fields(m, func(f wire.Field) error {
		if f.Number == field {
			values = append(values, f.Value)
		}
		return nil
	})
	return values
}

func (m message) get(field protowire.Number) message {
	if values := m.all(field); len(values) > 0 {
		return values[0]
	}
	return nil
}

// lookUp returns the value of a key in a field of type map.
func (m message) lookUp(field protowire.Number, key string) message {
	for _, entry := range m.all(field) {
		if string(entry.get(1)) == key {
			return entry.get(2)
		}
	}
	return nil
}

// call makes a unary gRPC call: one length-prefixed message each way, and the status in a trailer.
func (c *Client) call(ctx context.Context, method string, in message) (message, error) {
	framed := append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(in))), in...)
	target := "http://localhost/runtime.v1." + method
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, target, bytes.NewReader(framed))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/grpc")
	req.Header.Set("Te", "trailers")
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxMessage))
	if err != nil {
		return nil, err
	}
	// A failure may come with headers alone.
	trailer := func(name string) string { return cmp.Or(resp.Trailer.Get(name), resp.Header.Get(name)) }
	if code := trailer("Grpc-Status"); code != "0" {
		text, _ := url.PathUnescape(trailer("Grpc-Message"))
		return nil, fmt.Errorf("%s failed with gRPC status %q: %s", method, code, text)
	}
	const prefix = 5
	if len(body) < prefix || wire.Fields(body[prefix:], func(wire.Field) error { return nil }) != nil {
		return nil, fmt.Errorf("%s: %w", method, wire.ErrMalformed)
	}
	return body[prefix:], nil
}
