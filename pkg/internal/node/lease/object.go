package lease

import (
	"cmp"
	"encoding/json"
	"errors"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache/render"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

const (
	// maxObjectSize bounds a local Lease, since it is kept in memory. An ordinary one has under 1 KiB.
	maxObjectSize = 64 << 10
	// defaultDuration is client-go's usual one, for a Lease that states none.
	defaultDuration = 15 * time.Second
	// metadataField is the number of the metadata in a protobuf object.
	metadataField = 1
)

var (
	leases    = request.Resource{Group: coordinationv1.GroupName, Version: "v1", Plural: "leases"}
	leaseType = wire.Type{APIVersion: leases.APIVersion(), Kind: "Lease"}

	errUnreadable = errors.New("its body is not a Lease of at most 64 KiB, in JSON or protobuf")
)

// object is one version of a Lease, and never changes. It keeps its bytes, so that a spec newer than Holdfast survives.
type object struct {
	coordinationv1.Lease
	item wire.Item
	rv   wire.RV
}

// renewal tells one claim on a Lease from the next.
type renewal struct {
	holder string
	// at is the renewTime in microseconds. It is only compared with another, never with a clock.
	at int64
}

// decode takes a copy of the item.
func decode(item wire.Item) (*object, error) {
	o := &object{item: wire.Object{Type: leaseType, Item: item}.Untyped().Clone()}
	if err := scheme.Decode(o.item, &o.Lease); err != nil {
		return nil, errUnreadable
	}
	o.rv, _ = wire.ParseRV(o.ResourceVersion)
	return o, nil
}

// decodeBody takes a body with no Content-Type for JSON, and one with no kind for a Lease, as the API server does.
func decodeBody(contentType string, body []byte) (*object, error) {
	encoding, known := wire.EncodingOf(cmp.Or(contentType, wire.MediaJSON))
	if !known {
		return nil, errUnreadable
	}
	parsed, err := wire.ParseObject(encoding, body)
	named := wire.Type{
		APIVersion: cmp.Or(parsed.Type.APIVersion, leaseType.APIVersion), Kind: cmp.Or(parsed.Type.Kind, leaseType.Kind),
	}
	if err != nil || named != leaseType {
		return nil, errUnreadable
	}
	return decode(parsed.Item)
}

func (o *object) key() types.NamespacedName {
	return types.NamespacedName{Namespace: o.Namespace, Name: o.Name}
}

func (o *object) holder() string { return ptr.Deref(o.Spec.HolderIdentity, "") }

func (o *object) renewal() renewal {
	return renewal{o.holder(), ptr.Deref(o.Spec.RenewTime, metav1.MicroTime{}).UnixMicro()}
}

func (o *object) duration() time.Duration {
	return cmp.Or(time.Duration(ptr.Deref(o.Spec.LeaseDurationSeconds, 0))*time.Second, defaultDuration)
}

// canBeLocal is false for a Lease that is being deleted, or is too large.
func (o *object) canBeLocal() bool {
	return o.DeletionTimestamp == nil && len(o.item.Raw) <= maxObjectSize
}

func (o *object) typed() wire.Object { return wire.Object{Type: leaseType, Item: o.item} }

// in returns the object in an encoding, or fails if that would drop a field.
func (o *object) in(encoding wire.Encoding) (wire.Item, error) {
	return render.Convert(o.typed(), encoding)
}

// with returns the object under other metadata, and with that resourceVersion.
func (o *object) with(meta metav1.ObjectMeta, rv wire.RV) *object {
	meta.ResourceVersion = rv.String()
	next := &object{Lease: coordinationv1.Lease{ObjectMeta: meta, Spec: o.Spec}, rv: rv}
	// Nothing here can fail: the metadata and the item have both been decoded before.
	next.item, _ = scheme.Encode(&meta, o.item.Encoding)
	if o.item.Encoding == wire.Protobuf {
		next.item.Raw = wire.AppendField(nil, metadataField, next.item.Raw)
		_ = wire.Fields(o.item.Raw, func(f wire.Field) error {
			if f.Number != metadataField {
				next.item.Raw = append(next.item.Raw, f.Whole...)
			}
			return nil
		})
		return next
	}
	members := map[string]json.RawMessage{}
	_ = json.Unmarshal(o.item.Raw, &members)
	delete(members, "apiVersion")
	delete(members, "kind")
	members["metadata"] = next.item.Raw
	next.item.Raw, _ = json.Marshal(members)
	return next
}
