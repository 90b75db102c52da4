package wire

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

// magic precedes the runtime.Unknown envelope of every protobuf response.
const magic = "k8s\x00"

// Protobuf field numbers, from apimachinery's generated.proto files.
const (
	// runtime.Unknown
	envelopeType = 1
	envelopeRaw  = 2

	// runtime.TypeMeta
	typeAPIVersion = 1
	typeKind       = 2

	// Every object and list
	fieldMetadata = 1
	fieldItems    = 2

	// metav1.ObjectMeta
	metaName      = 1
	metaNamespace = 3
	metaRV        = 6

	// metav1.ListMeta
	listSelfLink  = 1
	listRV        = 2
	listContinue  = 3
	listRemaining = 4

	// metav1.WatchEvent
	eventType   = 1
	eventObject = 2

	// runtime.RawExtension
	extensionRaw = 1
)

// Field is one field of a protobuf message.
type Field struct {
	Number protowire.Number
	// Delimited is set for strings, bytes and messages.
	Delimited bool
	// Value is the payload, without its tag and length.
	Value []byte
	// Whole is the field with its tag and length.
	Whole []byte
}

// Fields calls visit for each field of a protobuf message.
func Fields(message []byte, visit func(Field) error) error {
	for len(message) > 0 {
		number, kind, tagLen := protowire.ConsumeTag(message)
		if tagLen < 0 || kind == protowire.StartGroupType {
			return ErrMalformed
		}
		valueLen := protowire.ConsumeFieldValue(number, kind, message[tagLen:])
		if valueLen < 0 {
			return ErrMalformed
		}
		field := Field{Number: number, Whole: message[:tagLen+valueLen], Delimited: kind == protowire.BytesType}
		field.Value = field.Whole[tagLen:]
		if field.Delimited {
			field.Value, _ = protowire.ConsumeBytes(field.Value)
		}
		if err := visit(field); err != nil {
			return err
		}
		message = message[len(field.Whole):]
	}
	return nil
}

// AppendField appends a length-delimited field.
func AppendField(dst []byte, number protowire.Number, value []byte) []byte {
	return append(appendFieldHeader(dst, number, len(value)), value...)
}

func appendFieldHeader(dst []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(size))
}

// fieldSize returns the encoded size of a length-delimited field whose number is below 16, and so has a one-byte tag.
func fieldSize(size int) int { return 1 + protowire.SizeBytes(size) }

// fieldValue returns the payload of a length-delimited field, or nil if it is missing. A repeated one is malformed.
func fieldValue(message []byte, number protowire.Number) ([]byte, error) {
	var value []byte
	seen := false
	err := Fields(message, func(f Field) error {
		if f.Number != number {
			return nil
		}
		if seen || !f.Delimited {
			return ErrMalformed
		}
		value, seen = f.Value, true
		return nil
	})
	return value, err
}

func parseProtobufType(message []byte) (Type, error) {
	var t Type
	err := Fields(message, func(f Field) error {
		switch f.Number {
		case typeAPIVersion:
			t.APIVersion = string(f.Value)
		case typeKind:
			t.Kind = string(f.Value)
		}
		return nil
	})
	return t, err
}

// envelopeTrailer is the empty contentEncoding and contentType that end an envelope.
const envelopeTrailer = "\x1a\x00\x22\x00"

// appendEnvelopeHeader appends all that precedes the rawSize bytes of an object or a list in its envelope.
func appendEnvelopeHeader(dst []byte, t Type, rawSize int) []byte {
	typeMeta := AppendField(AppendField(nil, typeAPIVersion, []byte(t.APIVersion)), typeKind, []byte(t.Kind))
	dst = AppendField(append(dst, magic...), envelopeType, typeMeta)
	return appendFieldHeader(dst, envelopeRaw, rawSize)
}

// fieldHeader consumes the tag and length of a length-delimited field. headerLen is how many bytes they took.
func (b *buffer) fieldHeader() (number protowire.Number, size uint64, headerLen int, err error) {
	start := b.pos
	tag, err := b.varint()
	if err != nil {
		return 0, 0, 0, err
	}
	number, kind := protowire.DecodeTag(tag)
	if kind != protowire.BytesType || !number.IsValid() {
		return 0, 0, 0, ErrMalformed
	}
	size, err = b.varint()
	return number, size, b.pos - start, err
}

func (b *buffer) varint() (uint64, error) {
	for {
		value, n := binary.Uvarint(b.data[b.pos:])
		switch {
		case n > 0:
			b.pos += n
			return value, nil
		case n < 0:
			return 0, ErrMalformed
		case !b.fill():
			return 0, b.truncated()
		}
	}
}
