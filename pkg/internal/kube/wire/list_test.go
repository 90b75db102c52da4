package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

func readList(encoding Encoding, src io.Reader) (ListHead, []Item, error) {
	r := NewListReader(encoding, src)
	var items []Item
	for {
		item, err := r.Next()
		if errors.Is(err, io.EOF) {
			return r.Head, items, nil
		} else if err != nil {
			return r.Head, nil, err
		}
		items = append(items, item.Clone())
	}
}

func sameItems(a, b []Item) bool {
	return slices.EqualFunc(a, b, func(x, y Item) bool { return x.Encoding == y.Encoding && bytes.Equal(x.Raw, y.Raw) })
}

func FuzzListOfAnyBytes(f *testing.F) {
	for _, encoding := range encodings {
		f.Add(serialize(f, encoding, configMapList("next", configMap("a", "\"}]\\\n"), configMap("b", ""))), encoding == Protobuf, uint16(0))
		f.Add(serialize(f, encoding, configMapList("")), encoding == Protobuf, uint16(2))
	}
	for _, body := range []string{
		`{"apiVersion":"x/v1","items":[ {"a":[1e3,true,null,"\u00e9"]} , {} ],"kind":"L","metadata":{"remainingItemCount":3}} `,
		`{"kind":"Table","apiVersion":"meta.k8s.io/v1","columnDefinitions":[{"name":"N"}],"rows":[{"cells":["a"]}]}`,
		`{"kind":"L","items":null}`, `{"kind":"L","items":[{},]}`, `{"kind":"L","items":[01]}`, `{"kind":"L","items":[]}{}`,
	} {
		f.Add([]byte(body), false, uint16(0))
	}
	f.Fuzz(func(t *testing.T, body []byte, isProtobuf bool, chunk uint16) {
		encoding := encodingFor(isProtobuf)
		head, items, err := SplitList(encoding, body)
		streamedHead, streamed, streamErr := readList(encoding, inChunks(body, chunk))
		if (err == nil) != (streamErr == nil) {
			t.Fatalf("in memory: %v; in chunks: %v", err, streamErr)
		}
		if err != nil {
			return
		}
		if !reflect.DeepEqual(head, streamedHead) || !sameItems(items, streamed) {
			t.Fatalf("in memory: %+v %q; in chunks: %+v %q", head, items, streamedHead, streamed)
		}
		if encoding == JSON && !json.Valid(body) || encoding == Protobuf && new(runtime.Unknown).Unmarshal(body[len(magic):]) != nil {
			t.Fatal("accepted what a client's decoder refuses")
		}
		joinedHead, joined, err := SplitList(encoding, JoinList(encoding, head, items))
		if err != nil || !sameItems(items, joined) || joinedHead.Type != head.Type || joinedHead.RV != head.RV || joinedHead.Continue != head.Continue {
			t.Fatalf("%+v %q came back as %+v %q, error %v", head, items, joinedHead, joined, err)
		}
	})
}

func FuzzListFromTheAPIServer(f *testing.F) {
	for _, isProtobuf := range []bool{false, true} {
		f.Add("a", "<\"\\\u2028>", "token", uint8(3), isProtobuf, uint16(0))
		f.Add("b", strings.Repeat("x", 9000), "", uint8(20), isProtobuf, uint16(5000))
		f.Add("", "", "", uint8(0), isProtobuf, uint16(1))
	}
	f.Fuzz(func(t *testing.T, name, value, token string, count uint8, isProtobuf bool, chunk uint16) {
		name, token = strings.ToValidUTF8(name, "?"), strings.ToValidUTF8(token, "?")
		encoding := encodingFor(isProtobuf)
		body := serialize(t, encoding, configMapList(token, slices.Repeat([]corev1.ConfigMap{configMap(name, value)}, int(count))...))
		head, items, err := readList(encoding, inChunks(body, chunk))
		if err != nil || len(items) != int(count) || head.RV != "9" || head.Continue != token {
			t.Fatalf("got %+v with %d items, error %v", head, len(items), err)
		}
		for _, item := range items {
			if meta, err := item.Meta(); err != nil || meta != (Meta{"ns", name, 7}) {
				t.Fatalf("got %+v, error %v", meta, err)
			}
		}
		if joined := JoinList(encoding, head, items); !bytes.Equal(joined, body) {
			t.Fatalf("joined %q, but the API server writes %q", joined, body)
		}
	})
}

func TestACutOffListNeverPassesForAShorterOne(t *testing.T) {
	for _, encoding := range encodings {
		body := serialize(t, encoding, configMapList("", configMap("a", "1"), configMap("b", "2")))
		for size := range body {
			if _, items, err := readList(encoding, bytes.NewReader(body[:size])); err == nil && len(items) != 2 {
				t.Errorf("%q passed for a list of %d", body[:size], len(items))
			}
		}
	}
}

func TestOtherObjectsDoNotPassForAnEmptyList(t *testing.T) {
	for _, body := range []string{`{}`, `{"items":[]}`, `{"kind":"ConfigMap"}`, `{"kind":"Status","items":[]}`, `{"kind":"L","items":[],"items":[{}]}`} {
		if _, _, err := SplitList(JSON, []byte(body)); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestAListIsReadInBoundedMemory(t *testing.T) {
	body := serialize(t, JSON, configMapList("", slices.Repeat([]corev1.ConfigMap{configMap("a", strings.Repeat("x", 1000))}, 2000)...))
	r := NewListReader(JSON, bytes.NewReader(body))
	var err error
	for err == nil {
		_, err = r.Next()
	}
	if !errors.Is(err, io.EOF) || cap(r.data) > MaxRead {
		t.Errorf("ended with %v and a buffer of %d bytes", err, cap(r.data))
	}
	for _, item := range []string{`"` + strings.Repeat("x", 2*MaxObjectSize), strings.Repeat("[", 2*MaxDepth)} {
		if _, _, err := readList(JSON, strings.NewReader(`{"items":[`+item)); !errors.Is(err, ErrTooLarge) {
			t.Errorf("%.5s…: got %v", item, err)
		}
	}
}
