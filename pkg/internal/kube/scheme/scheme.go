// Package scheme decodes and encodes Kubernetes' built-in kinds as Go types. It registers each group version on first
// use. client-go's scheme registers them all at start-up, which costs memory for groups that most nodes never use.
// It also knows what resources may be called (names.go).
//
// It does no I/O. Decoding drops the fields that are newer than Holdfast, so a decoded object may not replace the bytes
// that upstream sent.
package scheme

import (
	"cmp"
	"encoding/json"
	"errors"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "sigs.k8s.io/json"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Message is a generated API type, such as *corev1.Pod, which has both a protobuf and a JSON encoding.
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

// Has reports whether the apiVersion is a built-in one that this package knows.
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
		// The decoder's own message may quote the object, which may be a Secret.
		return wire.ErrMalformed
	}
	return nil
}

// DecodeBody fills into from a request or response body. As for the API server, one with no Content-Type is JSON.
func DecodeBody(contentType string, body []byte, into Message) error {
	encoding, ok := wire.EncodingOf(cmp.Or(contentType, wire.MediaJSON))
	if !ok {
		return wire.ErrMalformed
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
