// Package render turns an answer from the cache into the response that the API server would have given: paged,
// converted to the client's format, and encoded.
//
// It does not choose the answer, change the cache or call upstream. It may not drop a field: a conversion that would
// lose one fails with a cache.UnknownError.
package render

import (
	"errors"
	"io"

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

// renderer renders an answer's items in one of the formats that the client accepts.
type renderer struct {
	info   *request.Info
	answer *cache.Answer
	format request.Format
}

// negotiate calls respond for the client's formats in order of preference. It goes on to the next format only if the
// objects could not be converted and nothing has been sent.
func negotiate(info *request.Info, answer *cache.Answer, respond func(renderer) error) error {
	var err error = errFormat
	for _, format := range info.Formats {
		r := renderer{info, answer, format}
		if !r.supportsFormat() {
			continue
		}
		err = respond(r)
		cannotConvert := errors.Is(err, errLossy) || errors.Is(err, errUnknownKind)
		if !cannotConvert || errors.Is(err, ErrInterrupted) {
			return err
		}
	}
	return err
}

func (r renderer) supportsFormat() bool {
	f, query := r.format, r.info.Query
	switch {
	case f.Form != query.Form, f.YAML && r.info.Verb == request.Watch:
		return false
	case f.Form == request.Whole:
		// Custom resources have no protobuf form.
		return f.Encoding == wire.JSON || r.answer.Encoding == wire.Protobuf || scheme.Has(query.Resource.APIVersion())
	case f.Form == request.Metadata && f.List != (r.info.Verb == request.List):
		// A list must ask for PartialObjectMetadataList, and a GET or a watch for PartialObjectMetadata.
		return false
	}
	return f.MetaVersion == "v1"
}

// wholeType returns the type of the resource's own objects, whatever form the client asks for.
func (r renderer) wholeType() wire.Type {
	return wire.Type{APIVersion: r.info.Query.Resource.APIVersion(), Kind: r.answer.RESTMapping.Kind}
}

// itemType returns the type of one object in the client's form.
func (r renderer) itemType() (wire.Type, error) {
	switch {
	case r.format.Form == request.Metadata:
		return MetadataType, nil
	case r.format.Form.IsTable():
		return tableType, nil
	case r.answer.RESTMapping.Kind == "":
		return wire.Type{}, errUnknownType
	}
	return r.wholeType(), nil
}

func (r renderer) listHead() (wire.ListHead, error) {
	head := wire.ListHead{RV: r.answer.RV.String(), Type: r.wholeType()}
	switch {
	case r.format.Form == request.Metadata:
		head.Type = wire.Type{APIVersion: MetadataType.APIVersion, Kind: MetadataType.Kind + "List"}
	case r.format.Form.IsTable():
		head.Type, head.Columns = tableType, r.tableColumns()
	case r.answer.RESTMapping.ListKind == "":
		return head, errUnknownType
	default:
		head.Type.Kind = r.answer.RESTMapping.ListKind
	}
	return head, nil
}

// item returns a stored item as a list in the client's format carries it.
func (r renderer) item(stored wire.Item) (wire.Item, error) {
	switch form := r.format.Form; {
	case form == request.Whole && stored.Encoding == r.format.Encoding:
		return stored, nil
	case form == request.Whole:
		return Convert(wire.Object{Type: r.wholeType(), Item: stored}, r.format.Encoding)
	case form == request.Metadata:
		return r.metadata(stored, r.format.Encoding)
	case !r.answer.Form.IsTable():
		return r.printRow(stored)
	case r.info.BareRows:
		return withoutObject(stored)
	}
	return stored, nil
}

// metadata returns a stored item as a PartialObjectMetadata.
func (r renderer) metadata(stored wire.Item, encoding wire.Encoding) (item wire.Item, err error) {
	item = stored
	if r.answer.Form == request.Whole {
		item, err = metadataOf(stored)
		if err != nil {
			return item, errFormat
		}
	}
	item, err = Convert(wire.Object{Type: MetadataType, Item: item}, encoding)
	if err == nil && encoding == wire.JSON {
		// Unlike a built-in object, it has its kind and apiVersion even inside a list.
		item.Raw = wire.Object{Type: MetadataType, Item: item}.Append(nil)
	}
	return item, err
}

// object returns a rendered item as a GET or a watch event carries it. A row becomes a Table with that one row.
func (r renderer) object(item wire.Item) (wire.Object, error) {
	t, err := r.itemType()
	if err != nil || !r.format.Form.IsTable() {
		return wire.Object{Type: t, Item: item}, err
	}
	return wire.Object{Type: t, Item: r.tableOf(item)}, nil
}
