package integration

import (
	"bytes"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/yaml"
)

const sourceHeader = "X-Holdfast-Source"

var protobufCodec = func() *protobuf.Serializer {
	scheme := runtime.NewScheme()
	utilruntime.Must(clientscheme.AddToScheme(scheme))
	utilruntime.Must(metav1.AddMetaToScheme(scheme))
	return protobuf.NewSerializer(scheme, scheme)
}()

// decode reads an object of any kind, strictly in the media type that it claims.
func decode(mediaType string, data []byte) (*unstructured.Unstructured, error) {
	object := &unstructured.Unstructured{}
	switch mediaType {
	case asProtobuf:
		typed, _, err := protobufCodec.Decode(data, nil, nil)
		if err == nil {
			object.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		}
		return object, err
	case asYAML:
		converted, err := yaml.YAMLToJSON(data)
		if err != nil {
			return nil, err
		}
		return decode(asJSON, converted)
	case asJSON:
		return object, json.Unmarshal(data, &object.Object)
	}
	return nil, fmt.Errorf("cannot decode %q", mediaType)
}

func mediaTypeOf(header http.Header) string {
	mediaType, _, _ := mime.ParseMediaType(header.Get("Content-Type"))
	return mediaType
}

// response is a whole answer. Its want methods end the test on a mismatch.
type response struct {
	t       *testing.T
	request string
	code    int
	header  http.Header
	// body has been decompressed.
	body    []byte
	decoded *unstructured.Unstructured
}

func (r *response) String() string {
	return fmt.Sprintf("%s: %d from %q: %.600q", r.request, r.code, r.header.Get(sourceHeader), r.body)
}

func (r *response) fromCache() bool { return r.header.Get(sourceHeader) == "cache" }

func (r *response) contains(text string) bool { return bytes.Contains(r.body, []byte(text)) }

func (r *response) object() *unstructured.Unstructured {
	r.t.Helper()
	if r.decoded == nil {
		var err error
		if r.decoded, err = decode(mediaTypeOf(r.header), r.body); err != nil {
			r.t.Fatalf("%v: %v", r, err)
		}
	}
	return r.decoded
}

// into decodes the answer as a known type.
func (r *response) into(object runtime.Object) {
	r.t.Helper()
	check(r.t, runtime.DefaultUnstructuredConverter.FromUnstructured(r.object().Object, object))
}

func (r *response) field(path ...string) string {
	r.t.Helper()
	value, _, _ := unstructured.NestedString(r.object().Object, path...)
	return value
}

func (r *response) rv() string            { return r.object().GetResourceVersion() }
func (r *response) continueToken() string { return r.object().GetContinue() }

// items returns the items of a list, or the objects in the rows of a Table.
func (r *response) items() []unstructured.Unstructured {
	r.t.Helper()
	key, inner := "items", []string(nil)
	if r.object().GetKind() == "Table" {
		key, inner = "rows", []string{"object"}
	}
	elements, _ := r.object().Object[key].([]any)
	items := make([]unstructured.Unstructured, len(elements))
	for i, element := range elements {
		content, _ := element.(map[string]any)
		items[i].Object, _, _ = unstructured.NestedMap(content, inner...)
	}
	return items
}

func (r *response) names() (names []string) {
	r.t.Helper()
	for _, item := range r.items() {
		names = append(names, item.GetName())
	}
	return names
}

func (r *response) hasCode(code int) error {
	if r.code != code {
		return fmt.Errorf("want %d, got %v", code, r)
	}
	return nil
}

func (r *response) want(code int) *response {
	r.t.Helper()
	check(r.t, r.hasCode(code))
	return r
}

func (r *response) wantLive(code int) *response {
	r.t.Helper()
	if r.want(code).fromCache() {
		r.t.Fatalf("want an answer from upstream, got %v", r)
	}
	return r
}

func (r *response) wantCached(code int) *response {
	r.t.Helper()
	age, err := strconv.Atoi(r.header.Get("Age"))
	if !r.want(code).fromCache() || err != nil || age < 0 {
		r.t.Fatalf("want an answer from the cache with its Age, got Age %q and %v", r.header.Get("Age"), r)
	}
	return r
}

// wantStatus expects a failure in the form that clients can decode, whose message has the words.
func (r *response) wantStatus(code int, words ...string) {
	r.t.Helper()
	var status metav1.Status
	r.want(code).into(&status)
	if status.Kind != "Status" || status.Status != metav1.StatusFailure || int(status.Code) != code || status.Message == "" {
		r.t.Fatalf("want a Status that says why, got %v", r)
	}
	wantWords(r.t, status.Message, words...)
}

func (r *response) wantRefused(words ...string) {
	r.t.Helper()
	r.wantStatus(http.StatusServiceUnavailable, words...)
}

func (r *response) wantNames(names ...string) *response {
	r.t.Helper()
	if got := r.want(http.StatusOK).names(); !slices.Equal(got, names) {
		r.t.Fatalf("%s: got %v, want %v", r.request, got, names)
	}
	return r
}

func (r *response) wantField(value string, path ...string) *response {
	r.t.Helper()
	if got := r.field(path...); got != value {
		r.t.Fatalf("%s: %s is %q, want %q", r.request, strings.Join(path, "."), got, value)
	}
	return r
}

// wantValue checks what put wrote.
func (r *response) wantValue(value string) {
	r.t.Helper()
	r.wantField(value, "data", "value")
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if !strings.Contains(text, word) {
			t.Fatalf("want %q in:\n%s", word, text)
		}
	}
}

func number(t *testing.T, rv string) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(rv, 10, 64)
	check(t, err)
	return n
}
