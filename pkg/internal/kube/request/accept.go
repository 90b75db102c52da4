package request

import (
	"strings"

	"github.com/munnerz/goautoneg"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// MediaYAML is the media type of YAML, which is produced from JSON.
const MediaYAML = "application/yaml"

// Format is one way of presenting objects that a client accepts.
type Format struct {
	Encoding wire.Encoding
	YAML     bool
	Form     Form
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

// parseAccept returns the formats that Holdfast knows, best first.
func parseAccept(header string, tableForm Form) []Format {
	if header == "" {
		header = wire.MediaJSON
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

// WithoutCBOR removes CBOR, which Holdfast cannot store, from an Accept header
// that offers something else as well.
func WithoutCBOR(header string) string {
	if !strings.Contains(header, "cbor") {
		return header
	}
	var kept []string
	for clause := range strings.SplitSeq(header, ",") {
		if clause = strings.TrimSpace(clause); clause != "" && !strings.HasPrefix(clause, "application/cbor") {
			kept = append(kept, clause)
		}
	}
	if kept == nil {
		return header
	}
	return strings.Join(kept, ",")
}
