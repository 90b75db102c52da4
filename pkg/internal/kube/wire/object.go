package wire

import (
	"bytes"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// Meta is the part of an object's metadata that storing it needs.
type Meta struct {
	Namespace string
	Name      string
	RV        RV
}

// Key orders objects as the API server lists them.
func (m Meta) Key() string {
	if m.Namespace == "" {
		return m.Name
	}
	return m.Namespace + "/" + m.Name
}

// ParseObject takes a response body that holds one object. The result aliases body.
func ParseObject(encoding Encoding, body []byte) (Object, error) {
	object := Object{Item: Item{Encoding: encoding}}
	if encoding == JSON {
		s := scan(body)
		err := s.members(func(key []byte) error {
			switch string(key) {
			case "apiVersion":
				return s.text(&object.Type.APIVersion)
			case "kind":
				return s.text(&object.Type.Kind)
			}
			return s.skip()
		})
		if err != nil {
			return object, err
		}
		object.Item.Raw = bytes.TrimSpace(body)
		return object, s.finish()
	}
	envelope, ok := bytes.CutPrefix(body, []byte(magic))
	if !ok {
		return object, ErrMalformed
	}
	typeMeta, err := fieldValue(envelope, envelopeType)
	if err != nil {
		return object, err
	}
	if object.Type, err = parseProtobufType(typeMeta); err != nil {
		return object, err
	}
	object.Item.Raw, err = fieldValue(envelope, envelopeRaw)
	return object, err
}

// Append appends the object as a response body would carry it.
func (o Object) Append(dst []byte) []byte {
	raw := o.Item.Raw
	if o.Item.Encoding == Protobuf {
		return append(append(appendEnvelopeHead(dst, o.Type, len(raw)), raw...), envelopeTail...)
	}
	prefix := typePrefix(o.Type)
	if bytes.HasPrefix(raw, prefix) {
		return append(dst, raw...)
	}
	if kind, _ := Member(raw, "kind"); kind != nil {
		return append(dst, raw...)
	}
	rest := bytes.TrimSpace(raw[1:])
	if rest[0] == '}' {
		prefix = prefix[:len(prefix)-1]
	}
	return append(append(dst, prefix...), rest...)
}

// typePrefix is how the API server starts a typed object. It sorts the keys of
// a custom resource, so those never start this way.
func typePrefix(t Type) []byte {
	prefix := appendQuoted([]byte(`{"kind":`), t.Kind)
	return append(appendQuoted(append(prefix, `,"apiVersion":`...), t.APIVersion), ',')
}

// Untyped returns the item as a list of a built-in kind carries it: without
// the kind and apiVersion that it has in a watch event or on its own.
func (o Object) Untyped() Item {
	raw := o.Item.Raw
	if o.Item.Encoding == JSON && bytes.HasPrefix(raw, []byte(`{"kind":`)) {
		if rest, ok := bytes.CutPrefix(raw, typePrefix(o.Type)); ok {
			return Item{JSON, append([]byte{'{'}, rest...)}
		}
	}
	return o.Item
}

// Metadata returns the item's metadata field, still encoded.
func (i Item) Metadata() ([]byte, error) {
	if i.Encoding == Protobuf {
		return fieldValue(i.Raw, fieldMetadata)
	}
	return Member(i.Raw, "metadata")
}

// Meta reads the item's name and version. A version that is no number counts as none.
func (i Item) Meta() (Meta, error) {
	var meta Meta
	var rv string
	var err error
	if i.Encoding == Protobuf {
		err = protobufMeta(i.Raw, &meta, &rv)
	} else {
		err = jsonMeta(scan(i.Raw), &meta, &rv)
	}
	meta.RV, _ = ParseRV(rv)
	return meta, err
}

func protobufMeta(raw []byte, meta *Meta, rv *string) error {
	metadata, err := fieldValue(raw, fieldMetadata)
	if err != nil {
		return err
	}
	return Fields(metadata, func(f Field) error {
		switch f.Number {
		case metaName:
			meta.Name = string(f.Value)
		case metaNamespace:
			meta.Namespace = string(f.Value)
		case metaRV:
			*rv = string(f.Value)
		}
		return nil
	})
}

func jsonMeta(s *scanner, meta *Meta, rv *string) error {
	return s.members(func(key []byte) error {
		if string(key) != "metadata" {
			return s.skip()
		}
		if null, err := s.null(); null || err != nil {
			return err
		}
		return s.members(func(key []byte) error {
			switch string(key) {
			case "name":
				return s.text(&meta.Name)
			case "namespace":
				return s.text(&meta.Namespace)
			case "resourceVersion":
				return s.text(rv)
			}
			return s.skip()
		})
	})
}

// ObjectMeta decodes a copy of all the item's metadata.
func (i Item) ObjectMeta() (*metav1.ObjectMeta, error) {
	raw, err := i.Metadata()
	meta := &metav1.ObjectMeta{}
	switch {
	case err != nil || raw == nil:
		return meta, err
	case i.Encoding == Protobuf:
		err = meta.Unmarshal(raw)
	default:
		err = kjson.UnmarshalCaseSensitivePreserveInts(raw, meta)
	}
	if err != nil {
		return nil, ErrMalformed
	}
	return meta, nil
}

// RowObject returns the object, or its metadata, that a Table row carries.
func (i Item) RowObject() (Item, error) {
	raw, err := Member(i.Raw, "object")
	if err == nil && raw == nil {
		err = ErrMalformed
	}
	return Item{JSON, raw}, err
}

// Clone returns an item that shares no memory with i.
func (i Item) Clone() Item { return Item{i.Encoding, bytes.Clone(i.Raw)} }
