package wire

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// frame is one event as the API server sends it.
func frame(t testing.TB, encoding Encoding, kind EventType, value string) []byte {
	event := &metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: serialize(t, encoding, typed(configMap("a", value)))}}
	if encoding == JSON {
		return serialize(t, JSON, event)
	}
	var framed bytes.Buffer
	message, err := event.Marshal()
	if err == nil {
		_, err = protobuf.LengthDelimitedFramer.NewFrameWriter(&framed).Write(message)
	}
	if err != nil {
		t.Fatal(err)
	}
	return framed.Bytes()
}

// relay returns the bytes that a client would be sent, and the events written anew.
func relay(encoding Encoding, src io.Reader) (relayed, rewritten []byte, err error) {
	r := NewWatchReader(encoding, src)
	for {
		raw, event, err := r.Next()
		if err != nil {
			rest, _ := io.ReadAll(src)
			return append(append(relayed, r.Unparsed()...), rest...), rewritten, err
		}
		if relayed = append(relayed, raw...); event.Type != "" {
			rewritten = event.Append(rewritten)
		}
	}
}

func FuzzWatchOfAnyBytes(f *testing.F) {
	for _, encoding := range encodings {
		two := append(frame(f, encoding, Added, "}}\n"), frame(f, encoding, Deleted, "")...)
		f.Add(two, encoding == Protobuf, uint16(0))
		f.Add(two[:len(two)-9], encoding == Protobuf, uint16(30))
	}
	f.Add([]byte("\n{\"object\":{\n},\"type\":\"BOOKMARK\"} {\"type\":\"NEW\",\"object\":{}}"), false, uint16(3))
	f.Add([]byte("\xff\xff\xff\xff"), true, uint16(0))
	f.Fuzz(func(t *testing.T, stream []byte, isProtobuf bool, chunk uint16) {
		encoding := encodingFor(isProtobuf)
		relayed, events, err := relay(encoding, inChunks(stream, chunk))
		if !bytes.Equal(relayed, stream) {
			t.Fatalf("relayed %q", relayed)
		}
		if _, whole, wholeErr := relay(encoding, bytes.NewReader(stream)); !bytes.Equal(events, whole) || !errors.Is(err, wholeErr) {
			t.Fatalf("in chunks: %q, %v; at once: %q, %v", events, err, whole, wholeErr)
		}
		if _, _, err := relay(encoding, bytes.NewReader(events)); !errors.Is(err, io.EOF) {
			t.Fatalf("cannot read back %q: %v", events, err)
		}
	})
}

func FuzzWatchFromTheAPIServer(f *testing.F) {
	for _, isProtobuf := range []bool{false, true} {
		f.Add("\"}}\n", isProtobuf, uint16(0))
		f.Add(strings.Repeat("x", 2*idleCapacity), isProtobuf, uint16(4000))
	}
	f.Fuzz(func(t *testing.T, value string, isProtobuf bool, chunk uint16) {
		encoding := encodingFor(isProtobuf)
		var stream []byte
		for _, kind := range []EventType{Added, Modified, Bookmark, Deleted} {
			stream = append(stream, frame(t, encoding, kind, value)...)
		}
		if _, events, err := relay(encoding, inChunks(stream, chunk)); !errors.Is(err, io.EOF) || !bytes.Equal(events, stream) {
			t.Fatalf("wrote %q, error %v; the API server writes %q", events, err, stream)
		}
		if _, _, err := relay(encoding, inChunks(stream[:len(stream)-2], chunk)); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a cut-off frame gave %v", err)
		}
	})
}
