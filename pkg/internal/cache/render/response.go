package render

import (
	"bytes"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Status returns a Status in the format in which the client is told of errors.
func Status(info *request.Info, status metav1.Status) *request.Response {
	format := info.StatusFormat()
	body := encode(wire.StatusObject(format.Encoding, status))
	if format.YAML {
		body, _ = yaml.JSONToYAML(body) // The JSON is Holdfast's own.
	}
	return request.NewResponse(int(status.Code), format.MediaType(), body)
}

// Object returns an object in the first encoding that the client accepts and that loses nothing.
func Object(info *request.Info, code int, object wire.Object) (*request.Response, error) {
	for _, format := range info.Formats {
		if format.YAML || format.MetaVersion != "" {
			continue
		}
		if item, err := Convert(object, format.Encoding); err == nil {
			return Encoded(code, wire.Object{Type: object.Type, Item: item}), nil
		}
	}
	return nil, errFormat
}

// Encoded returns an object in the encoding that it has.
func Encoded(code int, object wire.Object) *request.Response {
	return request.NewResponse(code, object.Item.Encoding.MediaType(), encode(object))
}

// NotFound returns the 404 of the request's object, whose absence upstream confirmed at the given time.
func NotFound(info *request.Info, confirmed time.Time) *request.Response {
	response := Status(info, apierrors.NewNotFound(info.Query.Resource.GroupResource(), info.Query.Name).ErrStatus)
	response.Recorded = confirmed
	return response
}

// Stored returns what a GET of an answer's one object is given: that object, or a 404.
func Stored(info *request.Info, answer *cache.Answer) (*request.Response, error) {
	var body bytes.Buffer
	var contentType string
	found, err := Get(info, answer, func(mediaType string, _ int) io.Writer {
		contentType = mediaType
		return &body
	})
	switch {
	case err != nil:
		return nil, err
	case !found:
		return NotFound(info, answer.Confirmed), nil
	}
	response := request.NewResponse(http.StatusOK, contentType, body.Bytes())
	response.Recorded = answer.Confirmed
	return response, nil
}

// encode ends JSON with a newline, as the API server does.
func encode(object wire.Object) []byte {
	body := object.Append(make([]byte, 0, len(object.Item.Raw)+128))
	if object.Item.Encoding == wire.JSON {
		body = append(body, '\n')
	}
	return body
}
