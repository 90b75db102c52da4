package wire

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

// scanner validates JSON and finds the bounds of its values. encoding/json can
// do the same, at several times the CPU of relaying the list.
type scanner struct {
	buffer
	depth int
}

func scan(raw []byte) *scanner { return &scanner{buffer: buffer{data: raw}} }

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == '\r' }

// peek returns the next byte that is not white space.
func (s *scanner) peek() (byte, error) {
	for s.more() {
		if c := s.data[s.pos]; !isSpace(c) {
			return c, nil
		}
		s.pos++
	}
	return 0, s.truncated()
}

func (s *scanner) expect(want byte) error {
	c, err := s.peek()
	if err != nil {
		return err
	}
	if c != want {
		return ErrMalformed
	}
	s.pos++
	return nil
}

// finish fails unless only white space is left.
func (s *scanner) finish() error {
	for s.more() && isSpace(s.data[s.pos]) {
		s.pos++
	}
	return s.expectEOF()
}

// next reports whether an object or array has another element. It consumes the comma before that, or else the closer.
func (s *scanner) next(first bool, closer byte) (bool, error) {
	c, err := s.peek()
	switch {
	case err != nil:
		return false, err
	case c == closer:
		s.pos++
		return false, nil
	case first:
		return true, nil
	}
	return true, s.expect(',')
}

// key consumes an object's key and its colon, and returns the key unquoted.
func (s *scanner) key() ([]byte, error) {
	c, err := s.peek()
	if err != nil {
		return nil, err
	}
	if c != '"' {
		return nil, ErrMalformed
	}
	start := s.pos
	if err := s.skipString(); err != nil {
		return nil, err
	}
	key := s.data[start+1 : s.pos-1]
	if bytes.IndexByte(key, '\\') >= 0 {
		text, err := unquote(s.data[start:s.pos])
		if err != nil {
			return nil, err
		}
		key = []byte(text)
	}
	return key, s.expect(':')
}

// members calls visit for each key of an object. visit must consume the value.
func (s *scanner) members(visit func(key []byte) error) error {
	return s.nested('{', '}', func() error {
		key, err := s.key()
		if err != nil {
			return err
		}
		return visit(key)
	})
}

// nested consumes an object or an array. It calls element, which must consume one member or value, for each.
func (s *scanner) nested(opener, closer byte, element func() error) error {
	if err := s.expect(opener); err != nil {
		return err
	}
	s.depth++
	if s.depth > MaxDepth {
		return ErrTooLarge
	}
	for first := true; ; first = false {
		more, err := s.next(first, closer)
		if err != nil || !more {
			s.depth--
			return err
		}
		if err := element(); err != nil {
			return err
		}
	}
}

// value consumes the next value, and returns its bytes.
func (s *scanner) value() ([]byte, error) {
	if _, err := s.peek(); err != nil {
		return nil, err
	}
	start := s.pos
	if err := s.skip(); err != nil {
		return nil, err
	}
	return s.data[start:s.pos:s.pos], nil
}

// text consumes a string, and stores it unquoted.
func (s *scanner) text(into *string) error {
	raw, err := s.value()
	if err == nil {
		*into, err = unquote(raw)
	}
	return err
}

// null consumes the next value if it is null.
func (s *scanner) null() (bool, error) {
	c, err := s.peek()
	if err != nil || c != 'n' {
		return false, err
	}
	return true, s.skip()
}

// skip validates and consumes the next value.
func (s *scanner) skip() error {
	c, err := s.peek()
	switch {
	case err != nil:
		return err
	case c == '"':
		return s.skipString()
	case c == '{':
		return s.members(func([]byte) error { return s.skip() })
	case c == '[':
		return s.nested('[', ']', s.skip)
	}
	// This is a number, true, false or null.
	start := s.pos
	for s.more() {
		if c := s.data[s.pos]; c == ',' || c == '}' || c == ']' || isSpace(c) {
			break
		}
		s.pos++
	}
	if s.pos == len(s.data) && s.src != nil {
		return s.truncated()
	}
	if !json.Valid(s.data[start:s.pos]) {
		return ErrMalformed
	}
	return nil
}

// specialInString marks the bytes at which skipString must stop: a quote, a backslash and the control characters.
var specialInString = func() (table [256]bool) {
	for c := range 0x20 {
		table[c] = true
	}
	table['"'], table['\\'] = true, true
	return table
}()

func (s *scanner) skipString() error {
	s.pos++
	for s.more() {
		rest := s.data[s.pos:]
		i := 0
		for i < len(rest) && !specialInString[rest[i]] {
			i++
		}
		s.pos += i
		if i == len(rest) {
			continue
		}
		s.pos++
		switch rest[i] {
		case '"':
			return nil
		case '\\':
			if err := s.skipEscape(); err != nil {
				return err
			}
		default:
			return ErrMalformed
		}
	}
	return s.truncated()
}

func (s *scanner) skipEscape() error {
	escape, err := s.take(1)
	if err != nil {
		return err
	}
	if escape[0] != 'u' {
		if strings.IndexByte(`"\/bfnrt`, escape[0]) < 0 {
			return ErrMalformed
		}
		return nil
	}
	digits, err := s.take(4)
	if err == nil && len(bytes.Trim(digits, "0123456789abcdefABCDEF")) > 0 {
		return ErrMalformed
	}
	return err
}

func unquote(raw []byte) (string, error) {
	if raw[0] == '"' && bytes.IndexByte(raw, '\\') < 0 && utf8.Valid(raw) {
		return string(raw[1 : len(raw)-1]), nil
	}
	var text string
	if json.Unmarshal(raw, &text) != nil {
		return "", ErrMalformed
	}
	return text, nil
}

func appendQuoted(dst []byte, text string) []byte {
	quoted, _ := json.Marshal(text) // A string always encodes.
	return append(dst, quoted...)
}

// Member returns the value of one top-level key of a JSON object, or nil if it is missing or null.
func Member(raw []byte, name string) ([]byte, error) {
	var found []byte
	s := scan(raw)
	err := s.members(func(key []byte) error {
		value, err := s.value()
		if string(key) == name && string(value) != "null" {
			found = value
		}
		return err
	})
	return found, err
}
