// Package scheme decodes copies of Kubernetes' own kinds. It registers a group
// on first use: client-go's scheme does them all at start-up, at a cost in
// memory that most nodes would never get anything for.
package scheme

import (
	"encoding/json"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "sigs.k8s.io/json"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Message is a type that has both a protobuf and a JSON form.
type Message interface {
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// ErrUnknownKind is returned for custom resources and for kinds newer than Holdfast.
var ErrUnknownKind = errors.New("not a kind that Holdfast's libraries know")

var (
	mu      sync.Mutex
	schemes = map[string]*runtime.Scheme{}
)

// Has reports whether the apiVersion is one of Kubernetes' own.
func Has(apiVersion string) bool { return groupVersions[apiVersion] != nil }

// New returns an empty object of a built-in kind.
func New(t wire.Type) (Message, error) {
	register := groupVersions[t.APIVersion]
	if register == nil {
		return nil, ErrUnknownKind
	}
	mu.Lock()
	defer mu.Unlock()
	scheme := schemes[t.APIVersion]
	if scheme == nil {
		scheme = runtime.NewScheme()
		if err := register(scheme); err != nil {
			return nil, err
		}
		schemes[t.APIVersion] = scheme
	}
	object, _ := scheme.New(schema.FromAPIVersionAndKind(t.APIVersion, t.Kind))
	message, ok := object.(Message)
	if !ok {
		return nil, ErrUnknownKind
	}
	return message, nil
}

// Decode fills into from an item, dropping the fields that into lacks.
func Decode(item wire.Item, into Message) error {
	var err error
	if item.Encoding == wire.Protobuf {
		err = into.Unmarshal(item.Raw)
	} else {
		err = kjson.UnmarshalCaseSensitivePreserveInts(item.Raw, into)
	}
	if err != nil {
		// The decoder's own message may quote the object.
		return wire.ErrMalformed
	}
	return nil
}

// DecodeBody fills into from a request or response body.
func DecodeBody(contentType string, body []byte, into Message) error {
	encoding, ok := wire.EncodingOf(contentType)
	if !ok && contentType != "" {
		return wire.ErrMalformed
	}
	if !ok {
		encoding = wire.JSON
	}
	object, err := wire.ParseObject(encoding, body)
	if err != nil {
		return err
	}
	return Decode(object.Item, into)
}

// Encode is the reverse of Decode.
func Encode(message Message, encoding wire.Encoding) (wire.Item, error) {
	item := wire.Item{Encoding: encoding}
	var err error
	if encoding == wire.Protobuf {
		item.Raw, err = message.Marshal()
	} else {
		item.Raw, err = json.Marshal(message)
	}
	return item, err
}
