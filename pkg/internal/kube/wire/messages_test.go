package wire

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"testing"
)

// messagesOf writes the stream in pieces of one size.
func messagesOf(encoding Encoding, stream []byte, size int) (messages []string, err error) {
	w := &MessageWriter{Encoding: encoding, Send: func(message []byte) error {
		messages = append(messages, string(message))
		return nil
	}}
	for piece := range slices.Chunk(stream, size) {
		if _, err := w.Write(piece); err != nil {
			return messages, err
		}
	}
	return messages, nil
}

func TestEachEventIsOneMessageHoweverItIsWritten(t *testing.T) {
	for _, encoding := range encodings {
		var stream []byte
		var want []string
		for _, value := range []string{"", "\"}}\n", `{\`, strings.Repeat("x", 300)} {
			event := frame(t, encoding, Added, value)
			stream = append(stream, event...)
			if encoding == Protobuf {
				event = event[lengthPrefix:]
			}
			want = append(want, string(event))
		}
		// An event that is cut off is not sent.
		stream = append(stream, stream[:20]...)
		for size := 1; size <= len(stream); size++ {
			if got, err := messagesOf(encoding, stream, size); err != nil || !slices.Equal(got, want) {
				t.Fatalf("in pieces of %d bytes: got %q, %v; want %q", size, got, err, want)
			}
		}
	}
}

func TestAJSONMessageEndsInOneNewline(t *testing.T) {
	const stream = "\n{\"a\":{\n}}{\"b\":1} \n\n"
	written := []byte(stream)
	got, err := messagesOf(JSON, written, len(written))
	if err != nil || !slices.Equal(got, []string{"{\"a\":{\n}}\n", "{\"b\":1}\n"}) || string(written) != stream {
		t.Errorf("got %q, %v, and the input is now %q", got, err, written)
	}
}

func TestAnEndlessEventIsNotKept(t *testing.T) {
	for _, encoding := range encodings {
		if _, err := messagesOf(encoding, bytes.Repeat([]byte("{"), MaxObjectSize+1), 1<<20); !errors.Is(err, ErrTooLarge) {
			t.Errorf("encoding %d: got %v", encoding, err)
		}
	}
}
