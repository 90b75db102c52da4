package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/rand"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/apitesting/fuzzer"
	metafuzzer "k8s.io/apimachinery/pkg/apis/meta/fuzzer"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

func serializerOf(encoding wire.Encoding) runtime.Serializer {
	info, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), encoding.MediaType())
	return info.Serializer
}

func asUpstreamSends(t *testing.T, object runtime.Object, encoding wire.Encoding) wire.Object {
	t.Helper()
	body, err := runtime.Encode(serializerOf(encoding), object)
	parsed, parseErr := wire.ParseObject(encoding, body)
	if err := errors.Join(err, parseErr); err != nil {
		t.Fatal(err)
	}
	parsed.Item = parsed.Untyped()
	return parsed
}

func TestConvertEqualsTheAPIServersSerializers(t *testing.T) {
	for _, kind := range []wire.Type{
		{APIVersion: "v1", Kind: "Pod"}, {APIVersion: "v1", Kind: "Node"}, {APIVersion: "v1", Kind: "Secret"},
		{APIVersion: "v1", Kind: "ConfigMap"}, {APIVersion: "v1", Kind: "Service"}, {APIVersion: "v1", Kind: "PersistentVolume"},
		{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"}, {APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"},
		{APIVersion: "storage.k8s.io/v1", Kind: "CSINode"}, {APIVersion: "authorization.k8s.io/v1", Kind: "SubjectAccessReview"},
	} {
		t.Run(kind.Kind, func(t *testing.T) {
			gvk := schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind)
			for seed := range int64(10) {
				object, _ := scheme.Scheme.New(gvk)
				fuzzer.FuzzerFor(metafuzzer.Funcs, rand.NewSource(seed), scheme.Codecs).Fill(object)
				object.GetObjectKind().SetGroupVersionKind(gvk)
				for from, to := range map[wire.Encoding]wire.Encoding{wire.JSON: wire.Protobuf, wire.Protobuf: wire.JSON} {
					stored := asUpstreamSends(t, object, from)
					decoded, err := runtime.Decode(serializerOf(from), stored.Append(nil))
					if err != nil {
						t.Fatal(err)
					}
					want := asUpstreamSends(t, decoded, to).Item
					if got, err := Convert(stored, to); err != nil || !bytes.Equal(got.Raw, want.Raw) {
						t.Fatalf("seed %d to %s: got %q, error %v; want %q", seed, to.MediaType(), got.Raw, err, want.Raw)
					}
				}
			}
		})
	}
}

var deepPod = &corev1.Pod{
	TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
	Spec: corev1.PodSpec{Containers: []corev1.Container{{
		LivenessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}}},
	}}},
}

// withField adds an unknown field to the message that the field numbers lead to.
func withField(message []byte, path []protowire.Number) (out []byte) {
	if len(path) == 0 {
		return wire.AppendField(slices.Clone(message), 999, []byte("new"))
	}
	_ = wire.Fields(message, func(f wire.Field) error { // The message was just encoded.
		if f.Number == path[0] {
			f.Whole = wire.AppendField(nil, f.Number, withField(f.Value, path[1:]))
		}
		out = append(out, f.Whole...)
		return nil
	})
	return out
}

func TestConvertRefusesAnUnknownProtobufFieldAtAnyDepth(t *testing.T) {
	toPort := []protowire.Number{2, 2, 10, 1, 2, 2}
	for depth := range len(toPort) + 1 {
		object := asUpstreamSends(t, deepPod, wire.Protobuf)
		object.Item.Raw = withField(object.Item.Raw, toPort[:depth])
		if _, err := Convert(object, wire.JSON); !errors.Is(err, errLossy) {
			t.Errorf("depth %d: got %v", depth, err)
		}
		if same, err := Convert(object, wire.Protobuf); err != nil || !bytes.Equal(same.Raw, object.Item.Raw) {
			t.Errorf("depth %d: its own encoding changed it, error %v", depth, err)
		}
	}
}

func TestConvertRefusesAnUnknownJSONFieldAtAnyDepth(t *testing.T) {
	object := asUpstreamSends(t, deepPod, wire.JSON)
	raw := object.Item.Raw
	for i, c := range raw {
		if c != '{' {
			continue
		}
		member := `"new":1,`
		if raw[i+1] == '}' {
			member = `"new":1`
		}
		object.Item.Raw = slices.Concat(raw[:i+1], []byte(member), raw[i+1:])
		if _, err := Convert(object, wire.Protobuf); !errors.Is(err, errLossy) || !json.Valid(object.Item.Raw) {
			t.Errorf("%s: got %v", object.Item.Raw, err)
		}
	}
}

func TestConvertTakesAnOlderServersShorterMessage(t *testing.T) {
	nameOnly := wire.Item{Encoding: wire.Protobuf, Raw: wire.AppendField(nil, 1, wire.AppendField(nil, 1, []byte("a")))}
	got, err := Convert(wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "ConfigMap"}, Item: nameOnly}, wire.JSON)
	if want := `{"metadata":{"name":"a"}}`; err != nil || string(got.Raw) != want {
		t.Errorf("got %s, error %v; want %s", got.Raw, err, want)
	}
	if _, err := Convert(wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "Newer"}, Item: nameOnly}, wire.JSON); !errors.Is(err, errUnknownKind) {
		t.Errorf("an unknown kind gave %v", err)
	}
}
