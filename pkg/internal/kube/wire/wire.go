// Package wire splits and joins Kubernetes lists, objects and watch frames as raw bytes, in protobuf and JSON.
//
// It may decode an object's metadata and a Status, but nothing else, so that fields that are newer than Holdfast pass
// through unchanged. It opens no file or connection, and imports no other package of Holdfast. Every list and watch
// that is recorded passes through it, so an allocation for each item shows in the benchmark.
package wire

import (
	"errors"
	"mime"
	"strconv"
)

// Encoding is a serialization that wire can split. Its values are stored on disk.
type Encoding uint8

// The encodings.
const (
	JSON     Encoding = 1
	Protobuf Encoding = 2
)

// Media types of the encodings.
const (
	MediaJSON     = "application/json"
	MediaProtobuf = "application/vnd.kubernetes.protobuf"
)

// Limits on what is parsed. A message that exceeds them is relayed but not stored.
const (
	// MaxObjectSize is five times what the API server accepts in one request.
	MaxObjectSize = 16 << 20
	// MaxDepth bounds JSON nesting.
	MaxDepth = 1000
)

// Parse errors never quote their input, which may be a Secret.
var (
	ErrMalformed = errors.New("malformed Kubernetes message")
	ErrTooLarge  = errors.New("message exceeds the size or nesting limit")
)

// EncodingOf returns the encoding that a Content-Type header names.
func EncodingOf(contentType string) (Encoding, bool) {
	media := contentType
	if media != MediaJSON && media != MediaProtobuf {
		media, _, _ = mime.ParseMediaType(contentType)
	}
	switch media {
	case MediaJSON:
		return JSON, true
	case MediaProtobuf:
		return Protobuf, true
	}
	return 0, false
}

// MediaType returns the Content-Type of the encoding.
func (e Encoding) MediaType() string {
	if e == Protobuf {
		return MediaProtobuf
	}
	return MediaJSON
}

// Type is an object's apiVersion and kind.
type Type struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`
}

// Item is the bytes of one object, as they appear inside a list. In protobuf that is without the runtime.Unknown
// envelope, which names the type of an object that is sent on its own.
type Item struct {
	Encoding Encoding `json:"encoding"`
	Raw      []byte   `json:"raw"`
}

// Object is an item together with its type.
type Object struct {
	Type Type `json:"type"`
	Item Item `json:"item"`
}

// RV is a numeric resourceVersion. Zero means none.
type RV uint64

// ParseRV reads a resourceVersion, and reports whether it is a number. The empty string is read as zero.
func ParseRV(s string) (RV, bool) {
	if s == "" {
		return 0, true
	}
	n, err := strconv.ParseUint(s, 10, 64)
	if err != nil {
		return 0, false
	}
	return RV(n), true
}

// String is the reverse of ParseRV.
func (rv RV) String() string {
	if rv == 0 {
		return ""
	}
	return strconv.FormatUint(uint64(rv), 10)
}
