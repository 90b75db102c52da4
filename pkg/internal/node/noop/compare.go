package noop

import (
	"encoding/json"
	"errors"
	"mime"
	"reflect"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	kjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// maxOperations bounds a JSON patch, whose operations can each cost a pass over the object.
const maxOperations = 256

// The libraries' own errors may quote the object, so they are never passed on.
var errUndecided = errors.New("there is no telling what it would do")

// object is a stored object, whole or as its metadata.
type object struct {
	wire.Object
	form request.Form
}

func parseBody(contentType string, body []byte) (wire.Object, error) {
	mediaType, _, _ := mime.ParseMediaType(contentType)
	if mediaType == wire.MediaProtobuf {
		return wire.ParseObject(wire.Protobuf, body)
	}
	var err error
	if mediaType == request.MediaYAML {
		body, err = yaml.YAMLToJSON(body)
	} else if mediaType != wire.MediaJSON && contentType != "" {
		err = wire.ErrMalformed
	}
	if err != nil {
		return wire.Object{}, err
	}
	return wire.ParseObject(wire.JSON, body)
}

// asJSON fails if a field that is newer than Holdfast would be lost.
func asJSON(o wire.Object) ([]byte, error) {
	item, err := render.Convert(o, wire.JSON)
	if err != nil || o.Type.Kind == "" {
		return nil, errUndecided
	}
	return wire.Object{Type: o.Type, Item: item}.Append(nil), nil
}

func (o object) checkUpdate(contentType string, body []byte) error {
	sent, err := parseBody(contentType, body)
	if err != nil || sent.Type != o.Type && sent.Type != (wire.Type{}) {
		return errUndecided
	}
	sent.Type = o.Type
	before, beforeErr := asJSON(o.Object)
	after, afterErr := asJSON(sent)
	var stored, updated unstructured.Unstructured
	if errors.Join(beforeErr, afterErr, stored.UnmarshalJSON(before), updated.UnmarshalJSON(after)) != nil {
		return errUndecided
	}
	// The API server keeps these when an update leaves them out. Only its own kinds can be updated with no version.
	kept := []string{"namespace", "uid", "creationTimestamp", "generation", "managedFields"}
	if scheme.Has(o.Type.APIVersion) {
		kept = append(kept, "resourceVersion")
	}
	for _, field := range kept {
		value, isSet, _ := unstructured.NestedFieldNoCopy(stored.Object, "metadata", field)
		given, _, _ := unstructured.NestedFieldNoCopy(updated.Object, "metadata", field)
		if isSet && given == nil {
			_ = unstructured.SetNestedField(updated.Object, value, "metadata", field)
		}
	}
	after, err = updated.MarshalJSON()
	if err != nil {
		return errUndecided
	}
	return compare(o.Type, before, after)
}

func (o object) checkPatch(patchType types.PatchType, patch []byte) error {
	if o.form == request.Metadata {
		// Without the rest of the object, a patch can be judged only if it has nothing to say about that.
		var members map[string]json.RawMessage
		err := json.Unmarshal(patch, &members)
		delete(members, "metadata")
		if err != nil || len(members) > 0 {
			return errUndecided
		}
		o.Type = render.MetadataType
	}
	before, err := asJSON(o.Object)
	if err != nil {
		return err
	}
	after, err := apply(o.Type, before, patchType, patch)
	if err != nil {
		return errUndecided
	}
	return compare(o.Type, before, after)
}

// newTyped returns an empty object of one of Kubernetes' own kinds, or nil.
func newTyped(t wire.Type) scheme.Message {
	if t == render.MetadataType {
		return &metav1.PartialObjectMetadata{}
	}
	typed, _ := scheme.New(t)
	return typed
}

// apply patches with the libraries that the API server uses.
func apply(t wire.Type, original []byte, patchType types.PatchType, patch []byte) ([]byte, error) {
	typed := newTyped(t)
	if patchType == types.ApplyYAMLPatchType {
		// This manager owns the fields already, so it is enough to see whether they still have these values.
		var err error
		patch, err = yaml.YAMLToJSON(patch)
		if err != nil {
			return nil, err
		}
		patchType = types.MergePatchType
		if typed != nil {
			patchType = types.StrategicMergePatchType
		}
	}
	switch {
	case patchType == types.MergePatchType:
		return jsonpatch.MergePatch(original, patch)
	case patchType == types.StrategicMergePatchType && typed != nil:
		return strategicpatch.StrategicMergePatch(original, patch, typed)
	case patchType == types.JSONPatchType:
		return applyJSONPatch(original, patch)
	}
	return nil, errUndecided
}

func applyJSONPatch(original, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil || len(operations) > maxOperations {
		return nil, errUndecided
	}
	for _, operation := range operations {
		// Each copy can double the object's size.
		if operation.Kind() == "copy" {
			return nil, errUndecided
		}
	}
	return operations.Apply(original)
}

// compare also compares a built-in kind as its Go type, in which 1Gi equals 1024Mi and null equals an absent field.
func compare(t wire.Type, before, after []byte) error {
	var was, is map[string]any
	decode := kjson.UnmarshalCaseSensitivePreserveInts
	if errors.Join(decode(before, &was), decode(after, &is)) != nil {
		return errUndecided
	}
	if reflect.DeepEqual(was, is) {
		return nil
	}
	typedWas, typedIs := decodeStrictly(t, before), decodeStrictly(t, after)
	if typedWas != nil && typedIs != nil && equality.Semantic.DeepEqual(typedWas, typedIs) {
		return nil
	}
	return errChanges
}

// decodeStrictly returns nil unless the type has a field for all of the object.
func decodeStrictly(t wire.Type, text []byte) scheme.Message {
	typed := newTyped(t)
	if typed == nil {
		return nil
	}
	if unknown, err := kjson.UnmarshalStrict(text, typed); err != nil || len(unknown) > 0 {
		return nil
	}
	return typed
}
