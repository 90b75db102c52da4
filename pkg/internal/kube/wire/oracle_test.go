package wire

import (
	"bytes"
	"io"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/json"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

var (
	encodings     = []Encoding{JSON, Protobuf}
	configMapType = Type{APIVersion: "v1", Kind: "ConfigMap"}
	// serializers are the API server's own.
	serializers = map[Encoding]runtime.Serializer{
		JSON:     json.NewSerializerWithOptions(json.DefaultMetaFactory, nil, nil, json.SerializerOptions{}),
		Protobuf: protobuf.NewSerializer(nil, nil),
	}
)

func encodingFor(isProtobuf bool) Encoding {
	if isProtobuf {
		return Protobuf
	}
	return JSON
}

func serialize(t testing.TB, encoding Encoding, object runtime.Object) []byte {
	t.Helper()
	body, err := runtime.Encode(serializers[encoding], object)
	if err != nil {
		t.Fatal(err)
	}
	return body
}

func configMap(name, value string) corev1.ConfigMap {
	return corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, ResourceVersion: "7"}, Data: map[string]string{"k": value}}
}

func typed(m corev1.ConfigMap) *corev1.ConfigMap {
	m.APIVersion, m.Kind = configMapType.APIVersion, configMapType.Kind
	return &m
}

func configMapList(token string, items ...corev1.ConfigMap) *corev1.ConfigMapList {
	return &corev1.ConfigMapList{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMapList"},
		ListMeta: metav1.ListMeta{ResourceVersion: "9", Continue: token},
		Items:    append([]corev1.ConfigMap{}, items...),
	}
}

// chunked gives its bytes a few at a time.
type chunked struct {
	io.Reader
	size int
}

func inChunks(body []byte, size uint16) io.Reader {
	return chunked{bytes.NewReader(body), int(size) + 1}
}

func (c chunked) Read(p []byte) (int, error) { return c.Reader.Read(p[:min(len(p), c.size)]) }
