package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// EventType is the type of a watch event.
type EventType string

// The event types.
const (
	Added    EventType = "ADDED"
	Modified EventType = "MODIFIED"
	Deleted  EventType = "DELETED"
	Bookmark EventType = "BOOKMARK"
	Error    EventType = "ERROR"
)

// Event is one watch event.
type Event struct {
	Type   EventType
	Object Object
}

// EndsInitialEvents reports whether the event is the bookmark that ends a WatchList's initial events.
func (e Event) EndsInitialEvents() bool {
	if e.Type != Bookmark {
		return false
	}
	meta, err := e.Object.Item.ObjectMeta()
	return err == nil && meta.Annotations[metav1.InitialEventsAnnotationKey] == "true"
}

// Append appends the event as one frame of a watch.
func (e Event) Append(dst []byte) []byte {
	object := e.Object.Append(nil)
	if e.Object.Item.Encoding == Protobuf {
		size := fieldSize(len(e.Type)) + fieldSize(fieldSize(len(object)))
		dst = AppendField(binary.BigEndian.AppendUint32(dst, uint32(size)), eventType, []byte(e.Type))
		return AppendField(appendFieldHeader(dst, eventObject, fieldSize(len(object))), extensionRaw, object)
	}
	// Some clients split on newlines, and a stored object may be pretty-printed.
	var compact bytes.Buffer
	if bytes.IndexByte(object, '\n') >= 0 && json.Compact(&compact, object) == nil {
		object = compact.Bytes()
	}
	return append(append(append(dst, `{"type":"`+e.Type+`","object":`...), object...), "}\n"...)
}

// WatchReader splits a watch into frames.
type WatchReader struct {
	scanner
	encoding Encoding
}

// NewWatchReader reads a watch from a stream.
func NewWatchReader(encoding Encoding, src io.Reader) *WatchReader {
	return &WatchReader{encoding: encoding, scanner: scanner{buffer: buffer{src: src}}}
}

// idleCapacity is the largest buffer that a watch keeps while it waits for the next event.
const idleCapacity = 64 << 10

// Next returns a frame's bytes and its event, both valid until the next call. White space that arrives on its own
// between JSON frames is returned as a frame with no event type. The error is io.EOF only if the stream ends between
// two frames.
func (r *WatchReader) Next() ([]byte, Event, error) {
	r.release()
	if len(r.data) == 0 && cap(r.data) > idleCapacity {
		r.data = nil
	}
	if !r.more() {
		return nil, Event{}, r.err
	}
	next := r.nextJSON
	if r.encoding == Protobuf {
		next = r.nextProtobuf
	}
	event, err := next()
	if err != nil {
		return nil, Event{}, err
	}
	return r.data[r.start:r.pos], event, nil
}

// HasFrame reports whether a whole frame is buffered, so that Next will not block. It may miss one.
func (r *WatchReader) HasFrame() bool {
	rest := r.data[r.pos:]
	if r.encoding == Protobuf {
		return len(rest) >= 4 && uint64(len(rest)-4) >= uint64(binary.BigEndian.Uint32(rest))
	}
	// The API server ends each frame with two braces and a newline. No other line ends so, even in pretty-printed JSON.
	return bytes.Contains(rest, []byte("}}\n"))
}

// Unparsed returns, after an error, the bytes read but not returned in a frame.
func (r *WatchReader) Unparsed() []byte { return r.data[r.start:] }

func (r *WatchReader) nextJSON() (Event, error) {
	var event Event
	if !isSpace(r.data[r.pos]) {
		var kind string
		var object []byte
		err := r.members(func(key []byte) (err error) {
			switch string(key) {
			case "type":
				return r.text(&kind)
			case "object":
				object, err = r.value()
				return err
			}
			return r.skip()
		})
		if err != nil {
			return event, err
		}
		event, err = parseEvent(JSON, kind, object)
		if err != nil {
			return event, err
		}
	}
	for r.pos < len(r.data) && isSpace(r.data[r.pos]) {
		r.pos++
	}
	return event, nil
}

func (r *WatchReader) nextProtobuf() (Event, error) {
	size, err := r.take(4)
	if err != nil {
		return Event{}, err
	}
	message, err := r.take(uint64(binary.BigEndian.Uint32(size)))
	if err != nil {
		return Event{}, err
	}
	kind, err := fieldValue(message, eventType)
	if err != nil {
		return Event{}, err
	}
	extension, err := fieldValue(message, eventObject)
	if err != nil {
		return Event{}, err
	}
	object, err := fieldValue(extension, extensionRaw)
	if err != nil {
		return Event{}, err
	}
	return parseEvent(Protobuf, string(kind), object)
}

func parseEvent(encoding Encoding, kind string, body []byte) (Event, error) {
	switch t := EventType(kind); t {
	case Added, Modified, Deleted, Bookmark, Error:
		object, err := ParseObject(encoding, body)
		if err != nil {
			// The frame was complete, so an io.ErrUnexpectedEOF from its object must not look like a broken connection.
			return Event{}, ErrMalformed
		}
		return Event{t, object}, nil
	}
	return Event{}, ErrMalformed
}
