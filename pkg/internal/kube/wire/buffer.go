package wire

import (
	"errors"
	"io"
	"slices"
)

// buffer holds the part of a stream that is being parsed, or the whole input if src is nil. Unlike bufio.Reader, it
// grows to hold a whole message, and offsets into it stay valid until release is called.
type buffer struct {
	data []byte
	// start is the offset of the message that is being read, and pos that of the next unread byte.
	start, pos int
	src        io.Reader
	// err is why no more can be read from src.
	err error
}

const (
	minRead = 2 << 10
	// MaxRead is the size to which a list's buffer grows while reads keep filling it. Large reads are cheaper, since
	// each one can cost a system call at both ends of the connection, and an HTTP/2 window update.
	MaxRead = 256 << 10
)

// fill reads at least one more byte. If it cannot, it sets err and returns false.
func (b *buffer) fill() bool {
	if b.err != nil {
		return false
	}
	if b.src == nil {
		b.err = io.EOF
		return false
	}
	if len(b.data)-b.start > MaxObjectSize {
		b.err = ErrTooLarge
		return false
	}
	if cap(b.data)-len(b.data) < minRead/2 {
		b.data = slices.Grow(b.data, max(minRead, len(b.data)/2))
	}
	// Never read past the limit. Otherwise an oversized message would be accepted if it arrived in large enough pieces.
	end := min(cap(b.data), b.start+MaxObjectSize+1)
	for b.err == nil {
		var n int
		n, b.err = b.src.Read(b.data[len(b.data):end])
		b.data = b.data[:len(b.data)+n]
		if n > 0 {
			return true
		}
	}
	return false
}

// release starts a new message at pos, and allows the bytes before it to be overwritten.
func (b *buffer) release() {
	if b.src != nil && (b.pos == len(b.data) || b.pos > cap(b.data)/2) {
		b.data = b.data[:copy(b.data, b.data[b.pos:])]
		b.pos = 0
	}
	b.start = b.pos
}

// grow doubles the buffer, up to MaxRead, if the last read filled it.
func (b *buffer) grow() {
	if b.src != nil && len(b.data) == cap(b.data) && cap(b.data) < MaxRead {
		b.data = append(make([]byte, 0, min(2*cap(b.data), MaxRead)), b.data...)
	}
}

// more reports whether a byte is left to read.
func (b *buffer) more() bool { return b.pos < len(b.data) || b.fill() }

// take consumes the next n bytes.
func (b *buffer) take(n uint64) ([]byte, error) {
	if n > MaxObjectSize {
		return nil, ErrTooLarge
	}
	end := b.pos + int(n)
	for len(b.data) < end {
		if !b.fill() {
			return nil, b.truncated()
		}
	}
	taken := b.data[b.pos:end:end]
	b.pos = end
	return taken, nil
}

// truncated returns the error for input that ends inside a message.
func (b *buffer) truncated() error {
	if errors.Is(b.err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return b.err
}

// expectEOF fails if a byte is left, or if the input ended with an error.
func (b *buffer) expectEOF() error {
	if b.more() {
		return ErrMalformed
	}
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}
