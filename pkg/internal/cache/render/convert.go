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
	errLossy       cache.UnknownError = "it is stored in another encoding, and converting it would drop a field that is newer than Holdfast"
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
		if message, err = scheme.New(object.Type); err != nil {
			return wire.Item{}, errUnknownKind
		}
	}
	if from.Encoding == wire.JSON {
		if unknown, err := kjson.UnmarshalStrict(from.Raw, message, kjson.DisallowUnknownFields); err != nil || len(unknown) > 0 {
			return wire.Item{}, errLossy
		}
	} else {
		if message.Unmarshal(from.Raw) != nil {
			return wire.Item{}, errLossy
		}
		if again, err := message.Marshal(); err != nil || !survives(from.Raw, again) {
			return wire.Item{}, errLossy
		}
	}
	return scheme.Encode(message, to)
}

// DecodesWhole reports whether Holdfast's type for a built-in object has all its fields.
func DecodesWhole(object wire.Object) bool {
	other := wire.JSON
	if object.Item.Encoding == wire.JSON {
		other = wire.Protobuf
	}
	_, err := Convert(object, other)
	return err == nil
}

// survives reports whether every field of a protobuf message is still in its
// re-encoding. That may have more, since newer types write their empty fields.
func survives(original, again []byte) bool {
	if bytes.Equal(original, again) {
		return true
	}
	kept := map[protowire.Number][]wire.Field{}
	err := wire.Fields(again, func(f wire.Field) error {
		kept[f.Number] = append(kept[f.Number], f)
		return nil
	})
	return err == nil && wire.Fields(original, func(f wire.Field) error {
		if len(kept[f.Number]) == 0 {
			return errLossy
		}
		twin := kept[f.Number][0]
		kept[f.Number] = kept[f.Number][1:]
		if bytes.Equal(f.Value, twin.Value) || f.Delimited && survives(f.Value, twin.Value) {
			return nil
		}
		return errLossy
	}) == nil
}

// metadataOf cuts a whole object down to its metadata, without decoding that.
func metadataOf(item wire.Item) (wire.Item, error) {
	metadata, err := item.Metadata()
	if item.Encoding == wire.Protobuf {
		return wire.Item{Encoding: wire.Protobuf, Raw: wire.AppendField(nil, 1, metadata)}, err
	}
	return wire.Item{Encoding: wire.JSON, Raw: append(append([]byte(`{"metadata":`), metadata...), '}')}, err
}
