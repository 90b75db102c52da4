package scheme

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var secretType = wire.Type{APIVersion: "v1", Kind: "Secret"}

func TestEachGroupVersionIsListedUnderItsOwnName(t *testing.T) {
	for apiVersion, register := range groupVersions {
		scheme := runtime.NewScheme()
		if err := register(scheme); err != nil {
			t.Fatal(err)
		}
		// Every group registers WatchEvent, under its own name only.
		if !scheme.Recognizes(schema.FromAPIVersionAndKind(apiVersion, "WatchEvent")) {
			t.Errorf("%s registers %v", apiVersion, scheme.PrioritizedVersionsAllGroups())
		}
	}
}

func TestNewKnowsOnlyBuiltInKinds(t *testing.T) {
	message, err := New(secretType)
	if _, ok := message.(*corev1.Secret); !ok || err != nil {
		t.Errorf("got %T, error %v", message, err)
	}
	for _, unknown := range []wire.Type{{APIVersion: "v1", Kind: "Newer"}, {APIVersion: "example.com/v1", Kind: "Secret"}} {
		if _, err := New(unknown); !errors.Is(err, ErrUnknownKind) {
			t.Errorf("%v: got %v", unknown, err)
		}
	}
}

func TestDecodeBodyFollowsTheContentType(t *testing.T) {
	for _, c := range []struct {
		contentType string
		encoding    wire.Encoding
		want        error
	}{
		{"", wire.JSON, nil},
		{wire.MediaJSON + "; charset=utf-8", wire.JSON, nil},
		{wire.MediaProtobuf, wire.Protobuf, nil},
		{"", wire.Protobuf, wire.ErrMalformed},
		{"application/yaml", wire.JSON, wire.ErrMalformed},
	} {
		item, err := Encode(&corev1.Secret{Type: corev1.SecretTypeTLS}, c.encoding)
		if err != nil {
			t.Fatal(err)
		}
		var got corev1.Secret
		err = DecodeBody(c.contentType, wire.Object{Type: secretType, Item: item}.Append(nil), &got)
		if !errors.Is(err, c.want) || (got.Type == corev1.SecretTypeTLS) != (c.want == nil) {
			t.Errorf("%s sent as %q: got type %q, error %v", c.encoding.MediaType(), c.contentType, got.Type, err)
		}
	}
}

func TestADecodeErrorDoesNotQuoteTheObject(t *testing.T) {
	item := wire.Item{Encoding: wire.JSON, Raw: []byte(`{"metadata":{"creationTimestamp":"hunter2"}}`)}
	if err := Decode(item, &corev1.Secret{}); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
