package rewrite

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Apply edits a typed copy of an item, and returns the item with those changes and with all its unknown fields.
func Apply[T any, P interface {
	*T
	Object
}](item wire.Item, edit func(P)) (wire.Item, error) {
	object := P(new(T))
	if err := scheme.Decode(item, object); err != nil {
		return item, err
	}
	before, err := scheme.Encode(object, item.Encoding)
	if err != nil {
		return item, err
	}
	edit(object)
	after, err := scheme.Encode(object, item.Encoding)
	if err != nil || bytes.Equal(before.Raw, after.Raw) {
		return item, err
	}
	item.Raw, err = threeWayMerge(item.Encoding, item.Raw, before.Raw, after.Raw)
	return item, err
}

// mergeFunc is a three-way merge. before and after are encodings of a typed copy of original. It makes the change
// between those two in original itself, which so keeps the fields that are newer than Holdfast's types.
type mergeFunc func(original, before, after []byte) ([]byte, error)

func threeWayMerge(encoding wire.Encoding, original, before, after []byte) ([]byte, error) {
	if encoding == wire.Protobuf {
		return mergeProtobuf(original, before, after)
	}
	return mergeJSON(original, before, after)
}

// mergeList keeps the original of each element that is unchanged, wherever it
// has moved. The changed ones are paired in order, if as many came as went.
func mergeList(original, before, after [][]byte, one mergeFunc) ([][]byte, error) {
	if len(original) != len(before) {
		return after, nil
	}
	result, used := slices.Clone(after), make([]bool, len(before))
	var changed []int
	for i, element := range after {
		j := 0
		for j < len(before) && (used[j] || !bytes.Equal(before[j], element)) {
			j++
		}
		if j == len(before) {
			changed = append(changed, i)
			continue
		}
		result[i], used[j] = original[j], true
	}
	if len(before) != len(after) {
		return result, nil
	}
	for _, i := range changed {
		j := slices.Index(used, false)
		merged, err := one(original[j], before[j], after[i])
		if err != nil {
			return nil, err
		}
		result[i], used[j] = merged, true
	}
	return result, nil
}

func splitProtobuf(message []byte) (map[protowire.Number][][]byte, error) {
	fields := map[protowire.Number][][]byte{}
	return fields, wire.Fields(message, func(f wire.Field) error {
		fields[f.Number] = append(fields[f.Number], f.Whole)
		return nil
	})
}

func mergeProtobuf(original, before, after []byte) ([]byte, error) {
	var split [3]map[protowire.Number][][]byte
	for i, message := range [][]byte{original, before, after} {
		value, err := splitProtobuf(message)
		if err != nil {
			return nil, err
		}
		split[i] = value
	}
	fields := split[0]
	for _, number := range slices.AppendSeq(slices.Collect(maps.Keys(split[1])), maps.Keys(split[2])) {
		was, is := split[1][number], split[2][number]
		if slices.EqualFunc(was, is, bytes.Equal) {
			continue
		}
		value, err := mergeList(fields[number], was, is, mergeField)
		if err != nil {
			return nil, err
		}
		fields[number] = value
		split[1][number] = is
	}
	var result []byte
	for _, number := range slices.Sorted(maps.Keys(fields)) {
		result = append(result, slices.Concat(fields[number]...)...)
	}
	return result, nil
}

// mergeField descends only where the type did not reproduce the original, which a string or a number always does.
func mergeField(original, before, after []byte) ([]byte, error) {
	if bytes.Equal(original, before) {
		return after, nil
	}
	var parts [3]wire.Field
	for i, field := range [][]byte{original, before, after} {
		err := wire.Fields(field, func(f wire.Field) error { parts[i] = f; return nil })
		if err != nil || !parts[i].Delimited {
			return after, err
		}
	}
	value, err := mergeProtobuf(parts[0].Value, parts[1].Value, parts[2].Value)
	return wire.AppendField(nil, parts[0].Number, value), err
}

func mergeJSON(original, before, after []byte) ([]byte, error) {
	switch {
	case bytes.Equal(before, after):
		return original, nil
	case len(original) == 0 || len(before) == 0 || original[0] != before[0] || before[0] != after[0]:
		return after, nil
	case after[0] == '{':
		return mergeObject(original, before, after)
	case after[0] != '[':
		return after, nil
	}
	var lists [3][][]byte
	for i, array := range [][]byte{original, before, after} {
		var elements []json.RawMessage
		if err := json.Unmarshal(array, &elements); err != nil {
			return nil, wire.ErrMalformed
		}
		for _, element := range elements {
			lists[i] = append(lists[i], element)
		}
	}
	elements, err := mergeList(lists[0], lists[1], lists[2], mergeJSON)
	return slices.Concat([]byte("["), bytes.Join(elements, []byte(",")), []byte("]")), err
}

func mergeObject(original, before, after []byte) ([]byte, error) {
	var objects [3]map[string]json.RawMessage
	for i, object := range [][]byte{original, before, after} {
		if err := json.Unmarshal(object, &objects[i]); err != nil {
			return nil, wire.ErrMalformed
		}
	}
	members, was, is := objects[0], objects[1], objects[2]
	maps.DeleteFunc(members, func(key string, _ json.RawMessage) bool { return was[key] != nil && is[key] == nil })
	for key, value := range is {
		if bytes.Equal(was[key], value) {
			continue
		}
		merged, err := mergeJSON(members[key], was[key], value)
		if err != nil {
			return nil, err
		}
		members[key] = merged
	}
	return json.Marshal(members)
}
