package wire

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

// Meta is the part of an object's metadata that is needed to store it.
type Meta struct {
	Namespace string
	Name      string
	RV        RV
}

// Key returns namespace/name, or the name alone. Keys sort in the order in which the API server lists objects.
func (m Meta) Key() string {
	if m.Namespace == "" {
		return m.Name
	}
	return m.Namespace + "/" + m.Name
}

// Metadata returns the item's metadata field, still encoded.
func (i Item) Metadata() ([]byte, error) {
	if i.Encoding == Protobuf {
		return fieldValue(i.Raw, fieldMetadata)
	}
	return Member(i.Raw, "metadata")
}

// Meta reads the item's namespace, name and resourceVersion. A resourceVersion that is not a number is read as zero.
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
		null, err := s.null()
		if null || err != nil {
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
