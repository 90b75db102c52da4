package render

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	errUnknownKind cache.UnknownError = "it is stored in another encoding, and Holdfast cannot convert its kind"
	errLossy       cache.UnknownError = "it is stored in another encoding, " +
		"and converting it would drop a field that is newer than Holdfast"
)

// MetadataType is the type of an object that is cut down to its metadata.
var MetadataType = wire.Type{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}

// Convert returns the object in another encoding, or fails if any of it would be lost.
func Convert(object wire.Object, to wire.Encoding) (wire.Item, error) {
	from := object.Item
	if from.Encoding == to {
		return from, nil
	}
	var message scheme.Message = &metav1.PartialObjectMetadata{}
	if object.Type != MetadataType {
		var err error
		message, err = scheme.New(object.Type)
		if err != nil {
			return wire.Item{}, errUnknownKind
		}
	}
	if !decodeLosslessly(from, message) {
		return wire.Item{}, errLossy
	}
	return scheme.Encode(message, to)
}

// decodeLosslessly fills into from an item, and reports whether into had a place for every field.
func decodeLosslessly(item wire.Item, into scheme.Message) bool {
	if item.Encoding == wire.JSON {
		unknown, err := kjson.UnmarshalStrict(item.Raw, into, kjson.DisallowUnknownFields)
		return err == nil && len(unknown) == 0
	}
	// The protobuf decoder skips unknown fields silently, so they show only as missing from a re-encoding.
	if into.Unmarshal(item.Raw) != nil {
		return false
	}
	reencoded, err := into.Marshal()
	return err == nil && keepsAllFields(item.Raw, reencoded)
}

// DecodesWhole reports whether the object is of a built-in kind, and can be decoded without losing a field.
func DecodesWhole(object wire.Object) bool {
	other := wire.JSON
	if object.Item.Encoding == wire.JSON {
		other = wire.Protobuf
	}
	_, err := Convert(object, other)
	return err == nil
}

// keepsAllFields reports whether every field of a protobuf message, at any depth, is still in its re-encoding. The two
// need not be equal, because a type that is newer than the API server's writes its extra fields even if they are empty.
func keepsAllFields(original, reencoded []byte) bool {
	if bytes.Equal(original, reencoded) {
		return true
	}
	unmatched := map[protowire.Number][]wire.Field{}
	err := wire.Fields(reencoded, func(f wire.Field) error {
		unmatched[f.Number] = append(unmatched[f.Number], f)
		return nil
	})
	return err == nil && wire.Fields(original, func(f wire.Field) error {
		if len(unmatched[f.Number]) == 0 {
			return errLossy
		}
		match := unmatched[f.Number][0]
		unmatched[f.Number] = unmatched[f.Number][1:]
		if bytes.Equal(f.Value, match.Value) || f.Delimited && keepsAllFields(f.Value, match.Value) {
			return nil
		}
		return errLossy
	}) == nil
}

// metadataOf cuts a whole object down to its metadata. It copies the bytes, so that unknown fields are kept.
func metadataOf(item wire.Item) (wire.Item, error) {
	metadata, err := item.Metadata()
	if item.Encoding == wire.Protobuf {
		return wire.Item{Encoding: wire.Protobuf, Raw: wire.AppendField(nil, 1, metadata)}, err
	}
	return wire.Item{Encoding: wire.JSON, Raw: append(append([]byte(`{"metadata":`), metadata...), '}')}, err
}
