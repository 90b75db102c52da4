package history

import (
	"encoding/json"
	"errors"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// The protobuf fields of an object's metadata, and of the resourceVersion in that.
const (
	metadataField protowire.Number = 1
	versionField  protowire.Number = 6
)

var errNoPrevious = errors.New("the object's previous state is unknown")

// Narrow returns the events that the API server sends to a watch with a narrower selector. An object that enters the
// selection is ADDED. One that leaves it is DELETED, as it was before, but with the event's resourceVersion.
func Narrow(events []Event, form request.Form, filter *selector.Filter) ([]Event, error) {
	if filter.KeepsAll() {
		return events, nil
	}
	var narrowed []Event
	for _, e := range events {
		is, err := filter.Keeps(e.Item)
		was := is
		if err == nil && e.Type == wire.Modified {
			if e.Previous.Raw == nil {
				return nil, errNoPrevious
			}
			was, err = filter.Keeps(e.Previous)
		}
		switch {
		case err != nil:
		case !was && !is:
			continue
		case !was:
			e.Type, e.Previous = wire.Added, wire.Item{}
		case !is:
			e.Type = wire.Deleted
			e.Item, err = withVersion(e.Previous, form, e.RV)
		}
		if err != nil {
			return nil, err
		}
		narrowed = append(narrowed, e)
	}
	return narrowed, nil
}

// withVersion replaces the one field without decoding the others, so that those which are newer than Holdfast are kept.
func withVersion(item wire.Item, form request.Form, rv wire.RV) (_ wire.Item, err error) {
	switch {
	case item.Encoding == wire.Protobuf:
		item.Raw, err = setField(item.Raw, rv.String(), metadataField, versionField)
	case form.IsTable():
		item.Raw, err = setMember(item.Raw, rv.String(), "object", "metadata", "resourceVersion")
	default:
		item.Raw, err = setMember(item.Raw, rv.String(), "metadata", "resourceVersion")
	}
	return item, err
}

func setField(message []byte, value string, path ...protowire.Number) (out []byte, err error) {
	if len(path) == 0 {
		return []byte(value), nil
	}
	err = wire.Fields(message, func(f wire.Field) error {
		if f.Number != path[0] {
			out = append(out, f.Whole...)
			return nil
		}
		inner, err := setField(f.Value, value, path[1:]...)
		out = wire.AppendField(out, f.Number, inner)
		return err
	})
	return out, err
}

func setMember(object []byte, value string, path ...string) ([]byte, error) {
	if len(path) == 0 {
		return json.Marshal(value)
	}
	var members map[string]json.RawMessage
	if err := json.Unmarshal(object, &members); err != nil || members == nil {
		return nil, wire.ErrMalformed
	}
	inner, err := setMember(members[path[0]], value, path[1:]...)
	if err != nil {
		return nil, err
	}
	members[path[0]] = inner
	return json.Marshal(members)
}
