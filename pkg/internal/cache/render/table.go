package render

import (
	"bytes"
	"encoding/json"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/columns"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var tableType = wire.Type{APIVersion: "meta.k8s.io/v1", Kind: "Table"}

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

// printer returns what makes a Table from the answer's items, which are not rows themselves.
func (r renderer) printer() columns.Printer {
	if r.answer.Form != request.Whole {
		return columns.NameAndAge()
	}
	return columns.For(r.wholeType())
}

// tableColumns returns the encoded definitions of the columns.
func (r renderer) tableColumns() []byte {
	if r.answer.Form.IsTable() {
		return r.answer.Columns
	}
	definitions, _ := json.Marshal(r.printer().Columns) // Strings and numbers always encode.
	return definitions
}

// printRow makes a row from a stored object or its metadata.
func (r renderer) printRow(stored wire.Item) (wire.Item, error) {
	printed, err := r.printer().Row(stored)
	if err != nil {
		return stored, errFormat
	}
	var row tableRow
	if row.Object, err = r.rowObject(stored); err != nil {
		return stored, err
	}
	row.Cells, _ = json.Marshal(printed.Cells) // Strings and numbers always encode.
	if printed.Conditions != nil {
		row.Conditions, _ = json.Marshal(printed.Conditions)
	}
	return row.item()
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
