package wire

import "bytes"

// ParseObject reads a body that holds one object. The result aliases body.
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
	object.Type, err = parseProtobufType(typeMeta)
	if err != nil {
		return object, err
	}
	object.Item.Raw, err = fieldValue(envelope, envelopeRaw)
	return object, err
}

// Append appends the object as a response body carries it. In JSON it adds the kind and apiVersion if they are missing.
func (o Object) Append(dst []byte) []byte {
	raw := o.Item.Raw
	if o.Item.Encoding == Protobuf {
		return append(append(appendEnvelopeHeader(dst, o.Type, len(raw)), raw...), envelopeTrailer...)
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
		// The object is empty, so no comma may follow the apiVersion.
		prefix = prefix[:len(prefix)-1]
	}
	return append(append(dst, prefix...), rest...)
}

// typePrefix returns the bytes with which the API server starts a built-in object in JSON: kind, then apiVersion.
// A custom resource never starts this way, because its keys are sorted.
func typePrefix(t Type) []byte {
	prefix := appendQuoted([]byte(`{"kind":`), t.Kind)
	return append(appendQuoted(append(prefix, `,"apiVersion":`...), t.APIVersion), ',')
}

// Untyped returns the object as it would appear in a list. A built-in object has a kind and an apiVersion on its own
// and in a watch event, but not in a list. A custom resource has them everywhere, and is returned unchanged.
func (o Object) Untyped() Item {
	raw := o.Item.Raw
	if o.Item.Encoding == JSON && bytes.HasPrefix(raw, []byte(`{"kind":`)) {
		if rest, ok := bytes.CutPrefix(raw, typePrefix(o.Type)); ok {
			return Item{JSON, append([]byte{'{'}, rest...)}
		}
	}
	return o.Item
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
