package render

import (
	"bytes"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var tableType = wire.Type{APIVersion: "meta.k8s.io/v1", Kind: "Table"}

// defaultColumns are those of a Table that is made from stored objects. Only the API server knows a kind's own columns.
const defaultColumns = `[` +
	`{"name":"Name","type":"string","format":"name","description":"The name of the object.","priority":0},` +
	`{"name":"Age","type":"string","format":"","description":"The time since the object was created.","priority":0}]`

// tableRow is metav1.TableRow with its fields left encoded.
type tableRow struct {
	Cells      json.RawMessage `json:"cells"`
	Conditions json.RawMessage `json:"conditions,omitempty"`
	Object     json.RawMessage `json:"object"`
}

func (row tableRow) item() (wire.Item, error) {
	raw, err := json.Marshal(row)
	return wire.Item{Encoding: wire.JSON, Raw: raw}, err
}

// withoutObject returns a stored row as includeObject=None asks for it.
func withoutObject(stored wire.Item) (wire.Item, error) {
	var row tableRow
	if err := json.Unmarshal(stored.Raw, &row); err != nil {
		return stored, errFormat
	}
	row.Object = nil
	return row.item()
}

// defaultRow makes a row with defaultColumns from a stored object or its metadata.
func (r renderer) defaultRow(stored wire.Item) (wire.Item, error) {
	meta, err := stored.ObjectMeta()
	if err != nil {
		return stored, errFormat
	}
	object, err := r.rowObject(stored)
	if err != nil {
		return stored, err
	}
	age := duration.HumanDuration(time.Since(meta.CreationTimestamp.Time))
	cells, _ := json.Marshal([]string{meta.Name, age}) // Strings always encode.
	return tableRow{Cells: cells, Object: object}.item()
}

// rowObject returns as much of a stored object as the includeObject parameter asks for.
func (r renderer) rowObject(stored wire.Item) ([]byte, error) {
	switch {
	case r.info.BareRows:
		return nil, nil
	case r.format.Form == request.TableWithObjects:
		item, err := Convert(wire.Object{Type: r.wholeType(), Item: stored}, wire.JSON)
		if err != nil {
			return nil, err
		}
		return wire.Object{Type: r.wholeType(), Item: item}.Append(nil), nil
	}
	item, err := r.metadata(stored, wire.JSON)
	return item.Raw, err
}

// tableOf returns a Table of one row. It has the resourceVersion of the row's object, if the row carries that.
func (r renderer) tableOf(row wire.Item) wire.Item {
	head, _ := r.listHead() // It never fails for a Table.
	if object, err := row.RowObject(); err == nil {
		meta, _ := object.Meta()
		head.RV = meta.RV.String()
	}
	table := wire.JoinList(wire.JSON, head, []wire.Item{row})
	return wire.Item{Encoding: wire.JSON, Raw: bytes.TrimSuffix(table, []byte("\n"))}
}
