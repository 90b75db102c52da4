package wire

import (
	"errors"
	"io"
	"slices"
)

// buffer is a window on a stream, or on a byte slice when src is nil. Offsets
// into it stay valid until release is called.
type buffer struct {
	data []byte
	pos  int
	// kept is where the message being read starts.
	kept int
	src  io.Reader
	err  error
}

const (
	minRead = 2 << 10
	// MaxRead is what a list's window grows to while its source keeps filling it.
	// Each read can cost a system call on either side, and a window update on the link.
	MaxRead = 256 << 10
)

// fill reads at least one more byte, or sets err.
func (b *buffer) fill() bool {
	if b.err != nil {
		return false
	}
	if b.src == nil {
		b.err = io.EOF
		return false
	}
	if len(b.data)-b.kept > MaxObjectSize {
		b.err = ErrTooLarge
		return false
	}
	if cap(b.data)-len(b.data) < minRead/2 {
		b.data = slices.Grow(b.data, max(minRead, len(b.data)/2))
	}
	// Reading past the limit would let a message through or not by how its bytes arrive.
	end := min(cap(b.data), b.kept+MaxObjectSize+1)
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

// release gives up the bytes before pos.
func (b *buffer) release() {
	if b.src != nil && (b.pos == len(b.data) || b.pos > cap(b.data)/2) {
		b.data = b.data[:copy(b.data, b.data[b.pos:])]
		b.pos = 0
	}
	b.kept = b.pos
}

// widen doubles a window that its source has filled.
func (b *buffer) widen() {
	if b.src != nil && len(b.data) == cap(b.data) && cap(b.data) < MaxRead {
		b.data = append(make([]byte, 0, min(2*cap(b.data), MaxRead)), b.data...)
	}
}

// more reports whether a byte is left to read.
func (b *buffer) more() bool { return b.pos < len(b.data) || b.fill() }

func (b *buffer) take(n uint64) ([]byte, error) {
	if n > MaxObjectSize {
		return nil, ErrTooLarge
	}
	end := b.pos + int(n)
	for len(b.data) < end {
		if !b.fill() {
			return nil, b.cutOff()
		}
	}
	taken := b.data[b.pos:end:end]
	b.pos = end
	return taken, nil
}

// cutOff is the error for input that ends inside a message.
func (b *buffer) cutOff() error {
	if errors.Is(b.err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return b.err
}

// end succeeds only at the clean end of the input.
func (b *buffer) end() error {
	if b.more() {
		return ErrMalformed
	}
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}
