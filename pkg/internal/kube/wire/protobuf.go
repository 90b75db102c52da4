package wire

import (
	"encoding/binary"

	"google.golang.org/protobuf/encoding/protowire"
)

const magic = "k8s\x00"

// Field numbers of runtime.Unknown, of every object and list, and of their metadata.
const (
	envelopeType = 1
	envelopeRaw  = 2

	typeAPIVersion = 1
	typeKind       = 2

	fieldMetadata = 1
	fieldItems    = 2

	metaName      = 1
	metaNamespace = 3
	metaRV        = 6

	listRV        = 2
	listContinue  = 3
	listRemaining = 4

	eventType   = 1
	eventObject = 2
	rawBytes    = 1
)

// Field is one field of a protobuf message.
type Field struct {
	Number protowire.Number
	// Delimited is set for strings, bytes and messages.
	Delimited bool
	// Value is the payload, without its tag and length.
	Value []byte
	// Whole is the field as it stands in the message.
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
	return append(appendFieldHead(dst, number, len(value)), value...)
}

func appendFieldHead(dst []byte, number protowire.Number, size int) []byte {
	return protowire.AppendVarint(protowire.AppendTag(dst, number, protowire.BytesType), uint64(size))
}

func fieldSize(size int) int { return 1 + protowire.SizeBytes(size) }

// fieldValue returns the payload of a field that occurs at most once.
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

// envelopeTail is the empty contentEncoding and contentType that end an envelope.
const envelopeTail = "\x1a\x00\x22\x00"

func appendEnvelopeHead(dst []byte, t Type, rawSize int) []byte {
	typeMeta := AppendField(AppendField(nil, typeAPIVersion, []byte(t.APIVersion)), typeKind, []byte(t.Kind))
	dst = AppendField(append(dst, magic...), envelopeType, typeMeta)
	return appendFieldHead(dst, envelopeRaw, rawSize)
}

// fieldHead reads the tag and length of a delimited field from a stream, and
// says how many bytes they took.
func (b *buffer) fieldHead() (number protowire.Number, size uint64, headLen int, err error) {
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
			return 0, b.cutOff()
		}
	}
}
