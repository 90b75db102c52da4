package request

import (
	"strings"

	"github.com/munnerz/goautoneg"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// MediaYAML is the media type of YAML, which is produced from JSON.
const MediaYAML = "application/yaml"

// Form is the representation that a client asks for with the as= parameter of its Accept header. Its values are
// stored on disk.
type Form string

// The forms.
const (
	// Whole objects are the default.
	Whole Form = "whole"
	// Metadata is PartialObjectMetadata.
	Metadata Form = "metadata"
	// Table rows carry their object's metadata.
	Table Form = "table"
	// TableWithObjects rows carry their whole object.
	TableWithObjects Form = "table+objects"
)

// Forms lists every form. Whole comes first, since every other can be derived from it.
var Forms = []Form{Whole, Metadata, TableWithObjects, Table}

// IsTable reports whether items in this form are Table rows.
func (f Form) IsTable() bool { return f == Table || f == TableWithObjects }

// Format is one clause of an Accept header: an encoding and a form.
type Format struct {
	Encoding wire.Encoding
	// YAML is set if the JSON is to be converted to YAML.
	YAML bool
	Form Form
	// MetaVersion is the version of meta.k8s.io, for forms other than Whole.
	MetaVersion string
	// List is set when the client asked for PartialObjectMetadataList.
	List bool
}

// MediaType returns the Content-Type of a response in this format.
func (f Format) MediaType() string {
	if f.YAML {
		return MediaYAML
	}
	return f.Encoding.MediaType()
}

// parseAccept returns the formats that Holdfast supports, in the client's order of preference. tableForm is the form
// that as=Table stands for, which depends on the includeObject parameter.
func parseAccept(header string, tableForm Form) []Format {
	if header == "" {
		header = wire.MediaJSON
	}
	// Parsing takes many times the size, and real clients send a few hundred bytes.
	const maxAccept = 8 << 10
	if len(header) > maxAccept {
		return nil
	}
	var formats []Format
	for _, clause := range goautoneg.ParseAccept(header) {
		format := Format{Encoding: wire.JSON, Form: Whole}
		switch clause.Type + "/" + clause.SubType {
		case wire.MediaJSON, "application/*", "*/*":
		case MediaYAML:
			format.YAML = true
		case wire.MediaProtobuf:
			format.Encoding = wire.Protobuf
		default:
			continue
		}
		as, group, version := clause.Params["as"], clause.Params["g"], clause.Params["v"]
		if as+group+version != "" {
			if group != "meta.k8s.io" || version != "v1" && version != "v1beta1" {
				continue
			}
			format.MetaVersion = version
			switch {
			case as == "Table" && format.Encoding == wire.JSON:
				format.Form = tableForm
			case as == "PartialObjectMetadata", as == "PartialObjectMetadataList":
				format.Form, format.List = Metadata, strings.HasSuffix(as, "List")
			default:
				continue
			}
		}
		formats = append(formats, format)
	}
	return formats
}

// FormOf returns the form of a response of the given type, and reports whether such a response can be stored.
func (info *Info) FormOf(t wire.Type) (Form, bool) {
	for _, form := range []Form{Whole, Metadata, info.tableForm()} {
		if info.Query.In(form).IsAnsweredBy(t) {
			// With includeObject=None a row does not name its object, so there is no key to store it under.
			return form, !form.IsTable() || !info.BareRows
		}
	}
	return "", false
}

// StatusFormat returns the format in which to send the client a Status. Like the API server, it skips the clauses that
// ask for a Table or for metadata.
func (info *Info) StatusFormat() Format {
	for _, format := range info.Formats {
		if format.Form == Whole {
			return format
		}
	}
	return Format{Encoding: wire.JSON, Form: Whole}
}

// Encoding returns the client's preferred encoding.
func (info *Info) Encoding() wire.Encoding {
	if len(info.Formats) == 0 {
		return wire.JSON
	}
	return info.Formats[0].Encoding
}

// WithoutCBOR removes CBOR, which Holdfast cannot store, from an Accept header that lists something else as well.
func WithoutCBOR(header string) string {
	if !strings.Contains(header, "cbor") {
		return header
	}
	var kept []string
	for clause := range strings.SplitSeq(header, ",") {
		clause = strings.TrimSpace(clause)
		if clause != "" && !strings.HasPrefix(clause, "application/cbor") {
			kept = append(kept, clause)
		}
	}
	if kept == nil {
		return header
	}
	return strings.Join(kept, ",")
}

func acceptsGzip(header string) bool {
	for coding := range strings.SplitSeq(header, ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
