package wire

import (
	"bytes"
	"encoding/binary"
)

// lengthPrefix is the size of what precedes each protobuf event in a watch.
const lengthPrefix = 4

// MessageWriter turns a watch, written in pieces of any size, into the messages that the API server would send on a
// WebSocket. Each is one event: in JSON with a newline after it, and in protobuf without its length before it.
//
// It only looks for where an event ends, so it also takes those that WatchReader finds malformed or too deeply nested.
type MessageWriter struct {
	Encoding Encoding
	// Send must not keep the message.
	Send func(message []byte) error

	// partial is the start of an event whose end has not been written yet.
	partial []byte
	// These say where in a JSON event the last byte was.
	depth             int
	inString, escaped bool
}

// Write sends each event that p completes. It fails if it would have to keep more than MaxObjectSize of one.
func (w *MessageWriter) Write(p []byte) (int, error) {
	for rest := p; len(rest) > 0; {
		next := w.nextJSON
		if w.Encoding == Protobuf {
			next = w.nextProtobuf
		}
		var message []byte
		message, rest = next(rest)
		if len(w.partial) > MaxObjectSize {
			return 0, ErrTooLarge
		}
		if message == nil {
			continue
		}
		if err := w.Send(message); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// complete returns the event that ends with tail. It copies only one that came in pieces.
func (w *MessageWriter) complete(tail []byte) []byte {
	if len(w.partial) == 0 {
		return tail[:len(tail):len(tail)]
	}
	event := w.partial
	w.partial = nil
	return append(event, tail...)
}

func (w *MessageWriter) nextProtobuf(p []byte) (message, rest []byte) {
	var prefix [lengthPrefix]byte
	copy(prefix[copy(prefix[:], w.partial):], p)
	// While the prefix itself is incomplete, this is too low, but still more than p has.
	missing := lengthPrefix + int64(binary.BigEndian.Uint32(prefix[:])) - int64(len(w.partial))
	if missing > int64(len(p)) {
		w.partial = append(w.partial, p...)
		return nil, nil
	}
	return w.complete(p[:missing])[lengthPrefix:], p[missing:]
}

func (w *MessageWriter) nextJSON(p []byte) (message, rest []byte) {
	if len(w.partial) == 0 {
		p = bytes.TrimLeft(p, " \t\r\n")
	}
	end, found := w.endOfJSON(p)
	switch {
	case !found:
		w.partial = append(w.partial, p...)
		return nil, nil
	case end < len(p) && p[end] == '\n':
		return w.complete(p[:end+1]), p[end+1:]
	}
	return append(w.complete(p[:end]), '\n'), p[end:]
}

// endOfJSON returns the offset that follows the event's closing brace.
func (w *MessageWriter) endOfJSON(p []byte) (end int, found bool) {
	for i, c := range p {
		switch {
		case w.escaped:
			w.escaped = false
		case w.inString:
			w.inString, w.escaped = c != '"', c == '\\'
		case c == '"':
			w.inString = true
		case c == '{':
			w.depth++
		case c == '}' && w.depth > 1:
			w.depth--
		case c == '}':
			w.depth = 0
			return i + 1, true
		}
	}
	return 0, false
}
