package integration

import (
	"bytes"
	"net/http"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
)

const futureValue = "from-a-later-release"

// addFutureField gives each ConfigMap in a list a field that no released API server has.
func addFutureField(mediaType string, list []byte) ([]byte, error) {
	if mediaType == asJSON {
		return bytes.ReplaceAll(list, []byte(`"data":{`), []byte(`"future":"`+futureValue+`","data":{`)), nil
	}
	const magic, itemsField, futureField = "k8s\x00", 2, 999
	var envelope runtime.Unknown
	if err := envelope.Unmarshal(list[len(magic):]); err != nil {
		return nil, err
	}
	var edited []byte
	for rest := envelope.Raw; len(rest) > 0; {
		field, _, tagSize := protowire.ConsumeTag(rest)
		value, valueSize := protowire.ConsumeBytes(rest[tagSize:])
		rest = rest[tagSize+valueSize:]
		if field == itemsField {
			value = protowire.AppendString(protowire.AppendTag(bytes.Clone(value), futureField, protowire.BytesType), futureValue)
		}
		edited = protowire.AppendBytes(protowire.AppendTag(edited, field, protowire.BytesType), value)
	}
	envelope.Raw = edited
	body, err := envelope.Marshal()
	return append([]byte(magic), body...), err
}

func TestGuaranteeLossless(t *testing.T) {
	t.Parallel()
	type encodingPair struct{ stored, other string }
	inParallel(t, map[string]encodingPair{"json": {asJSON, asProtobuf}, "protobuf": {asProtobuf, asJSON}}, func(t *testing.T, e encodingPair) {
		f := prepare(t, shared)
		f.tamper("/configmaps", func(r *http.Response) error {
			return replaceBody(r, func(body []byte) ([]byte, error) { return addFutureField(mediaTypeOf(r.Header), body) })
		})
		narrower, _ := f.boot().twoSelectors()
		warmed := f.operator.accepting(e.stored).warm(f.configMaps())
		f.cut()
		f.restart()

		f.operator.accepting(e.stored).cached(f.configMaps()).wantSameAs(warmed)
		for _, path := range []string{f.configMaps(), narrower, f.configMap("one")} {
			for _, accept := range []string{e.stored, e.other + "," + e.stored} {
				if got := f.operator.accepting(accept).cached(path); !got.contains(futureValue) {
					t.Fatalf("the unknown field is lost: %v", got)
				}
			}
			f.operator.accepting(e.other).get(path).wantRefused()
		}
	})
}
