// Package render turns a proven answer from the cache into the response that
// the API server would have given: paged, converted and encoded.
package render

import (
	"encoding/json"
	"errors"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Begin starts a successful response of about size bytes. Until it is called,
// nothing has been sent and a failure can still become a Status.
type Begin func(contentType string, size int) io.Writer

// ErrInterrupted is a failure after Begin. The response must be aborted.
var ErrInterrupted = errors.New("the response was cut short")

const (
	errFormat      cache.UnknownError = "it cannot be given in any format that the Accept header lists"
	errUnknownType cache.UnknownError = "upstream has not yet named its kind"
)

var tableType = wire.Type{APIVersion: "meta.k8s.io/v1", Kind: "Table"}

const plainColumns = `[{"name":"Name","type":"string","format":"name","description":"The name of the object.","priority":0},` +
	`{"name":"Age","type":"string","format":"","description":"The time since the object was created.","priority":0}]`

// presenter shows an answer's items in one format.
type presenter struct {
	info   *request.Info
	answer *cache.Answer
	format request.Format
}

// negotiate tries the client's formats in its order, as long as they fail cleanly.
func negotiate(info *request.Info, answer *cache.Answer, respond func(presenter) error) error {
	var err error = errFormat
	for _, format := range info.Formats {
		p := presenter{info, answer, format}
		if !p.serves() {
			continue
		}
		if err = respond(p); errors.Is(err, ErrInterrupted) || !errors.Is(err, errLossy) && !errors.Is(err, errUnknownKind) {
			return err
		}
	}
	return err
}

func (p presenter) serves() bool {
	f, query := p.format, p.info.Query
	switch {
	case f.Form != query.Form, f.YAML && p.info.Verb == request.Watch:
		return false
	case f.Form == request.Whole:
		// Custom resources have no protobuf form.
		return f.Encoding == wire.JSON || p.answer.Encoding == wire.Protobuf || scheme.Has(query.Resource.APIVersion())
	case f.Form == request.Metadata && f.List != (p.info.Verb == request.List):
		return false
	}
	return f.MetaVersion == "v1"
}

func (p presenter) wholeType() wire.Type {
	return wire.Type{APIVersion: p.info.Query.Resource.APIVersion(), Kind: p.answer.RESTMapping.Kind}
}

func (p presenter) itemType() (wire.Type, error) {
	switch {
	case p.format.Form == request.Metadata:
		return MetadataType, nil
	case p.format.Form.IsTable():
		return tableType, nil
	case p.answer.RESTMapping.Kind == "":
		return wire.Type{}, errUnknownType
	}
	return p.wholeType(), nil
}

func (p presenter) listHead() (wire.ListHead, error) {
	head := wire.ListHead{RV: p.answer.RV.String(), Type: p.wholeType()}
	switch {
	case p.format.Form == request.Metadata:
		head.Type = wire.Type{APIVersion: MetadataType.APIVersion, Kind: MetadataType.Kind + "List"}
	case p.format.Form.IsTable():
		head.Type, head.Columns = tableType, []byte(plainColumns)
		if p.answer.Form.IsTable() {
			head.Columns = p.answer.Columns
		}
	case p.answer.RESTMapping.ListKind == "":
		return head, errUnknownType
	default:
		head.Type.Kind = p.answer.RESTMapping.ListKind
	}
	return head, nil
}

// item returns a stored item as a list in the client's format carries it.
func (p presenter) item(stored wire.Item) (wire.Item, error) {
	switch form := p.format.Form; {
	case form == request.Whole && stored.Encoding == p.format.Encoding:
		return stored, nil
	case form == request.Whole:
		return Convert(wire.Object{Type: p.wholeType(), Item: stored}, p.format.Encoding)
	case form == request.Metadata:
		return p.metadata(stored, p.format.Encoding)
	case !p.answer.Form.IsTable():
		return p.plainRow(stored)
	case p.info.BareRows:
		var row tableRow
		if err := json.Unmarshal(stored.Raw, &row); err != nil {
			return stored, errFormat
		}
		row.Object = nil
		return row.item()
	}
	return stored, nil
}

func (p presenter) metadata(stored wire.Item, encoding wire.Encoding) (item wire.Item, err error) {
	if item = stored; p.answer.Form == request.Whole {
		if item, err = metadataOf(stored); err != nil {
			return item, errFormat
		}
	}
	if item, err = Convert(wire.Object{Type: MetadataType, Item: item}, encoding); err == nil && encoding == wire.JSON {
		item.Raw = wire.Object{Type: MetadataType, Item: item}.Append(nil)
	}
	return item, err
}

type tableRow struct {
	Cells      json.RawMessage `json:"cells"`
	Conditions json.RawMessage `json:"conditions,omitempty"`
	Object     json.RawMessage `json:"object"`
}

func (r tableRow) item() (wire.Item, error) {
	raw, err := json.Marshal(r)
	return wire.Item{Encoding: wire.JSON, Raw: raw}, err
}

func (p presenter) plainRow(stored wire.Item) (wire.Item, error) {
	meta, err := stored.ObjectMeta()
	if err != nil {
		return stored, errFormat
	}
	var row tableRow
	if row.Cells, err = json.Marshal([]string{meta.Name, duration.HumanDuration(time.Since(meta.CreationTimestamp.Time))}); err != nil {
		return stored, err
	}
	var object wire.Item
	switch {
	case p.info.BareRows:
	case p.format.Form == request.TableWithObjects:
		if object, err = Convert(wire.Object{Type: p.wholeType(), Item: stored}, wire.JSON); err == nil {
			row.Object = wire.Object{Type: p.wholeType(), Item: object}.Append(nil)
		}
	default:
		object, err = p.metadata(stored, wire.JSON)
		row.Object = object.Raw
	}
	if err != nil {
		return stored, err
	}
	return row.item()
}

// object returns a presented item as it stands alone, in a GET or an event.
func (p presenter) object(item wire.Item) (wire.Object, error) {
	t, err := p.itemType()
	if err != nil || !p.format.Form.IsTable() {
		return wire.Object{Type: t, Item: item}, err
	}
	head, _ := p.listHead()
	if described, err := item.RowObject(); err == nil {
		meta, _ := described.Meta()
		head.RV = meta.RV.String()
	}
	table := wire.JoinList(wire.JSON, head, []wire.Item{item})
	return wire.Object{Type: t, Item: wire.Item{Encoding: wire.JSON, Raw: table[:len(table)-1]}}, nil
}
