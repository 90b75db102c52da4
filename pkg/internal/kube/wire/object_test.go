package wire

import (
	"bytes"
	"encoding/json"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"
)

func FuzzObject(f *testing.F) {
	for _, encoding := range encodings {
		f.Add(serialize(f, encoding, typed(configMap("a", "v"))), encoding == Protobuf)
	}
	for _, body := range []string{
		`{}`, ` { "metadata" : null } `, `{"\u006detadata":{"name":"\ud83d\ude00","Name":"x"},"spec":{"metadata":{"name":"inner"}}}`,
		`{"apiVersion":"x/v1","kind":"K","metadata":{"resourceVersion":"abc"}}`, `{"a":"\x"}`, `{"a":tru}`, `{"a":1}x`,
	} {
		f.Add([]byte(body), false)
	}
	f.Fuzz(func(t *testing.T, body []byte, isProtobuf bool) {
		object, err := ParseObject(encodingFor(isProtobuf), body)
		var want metav1.PartialObjectMetadata
		var oracleErr error
		if isProtobuf {
			oracleErr = want.Unmarshal(object.Item.Raw)
		} else {
			oracleErr = kjson.UnmarshalCaseSensitivePreserveInts(body, &want)
			switch shallow := len(body) < MaxDepth; {
			case err == nil && !json.Valid(body):
				t.Fatal("accepted invalid JSON")
			case err != nil && oracleErr == nil && shallow && bytes.HasPrefix(body, []byte("{")):
				t.Fatalf("refused a valid object: %v", err)
			}
		}
		if err != nil {
			return
		}
		meta, err := object.Item.Meta()
		rv, _ := ParseRV(want.ResourceVersion)
		if err == nil && oracleErr == nil && meta != (Meta{want.Namespace, want.Name, rv}) {
			t.Fatalf("got %+v, want %+v", meta, want.ObjectMeta)
		}
		again, err := ParseObject(object.Item.Encoding, Object{object.Type, object.Untyped()}.Append(nil))
		if err != nil || again.Type != object.Type {
			t.Fatalf("%+v came back as %+v, error %v", object.Type, again.Type, err)
		}
	})
}

func TestAnObjectAndItsListItemAreTheSameBytes(t *testing.T) {
	for _, encoding := range encodings {
		body := serialize(t, encoding, typed(configMap("a", "v")))
		object, err := ParseObject(encoding, body)
		_, items, listErr := SplitList(encoding, serialize(t, encoding, configMapList("", configMap("a", "v"))))
		if err != nil || listErr != nil || !sameItems(items, []Item{object.Untyped()}) {
			t.Fatalf("alone %q (%v), in a list %q (%v)", object.Untyped(), err, items, listErr)
		}
		if got := (Object{configMapType, items[0]}).Append(nil); !bytes.Equal(got, bytes.TrimSuffix(body, []byte("\n"))) {
			t.Errorf("got %q, want %q", got, body)
		}
	}
}
