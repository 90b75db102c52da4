package nodecondition

import (
	"context"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// OwnNode implements Node with the node's own credential. It stores nothing: kubelet's copy of the Node learns of a
// write from kubelet's watch, as it does of anyone else's.
type OwnNode struct {
	Cache   *cache.Cache
	Client  fetch.Client
	Keyring *identity.Keyring
	Name    func() string
}

func (n OwnNode) query() request.Query {
	return request.Query{Resource: request.Core("nodes"), Form: request.Whole, Name: n.Name()}
}

// Watched implements Node.
func (n OwnNode) Watched() (*corev1.Node, bool) {
	who, _ := n.Keyring.Node()
	entry, _ := n.Cache.Entry(cache.Key{Identity: who.ID, Query: n.query()})
	if !entry.Watched || entry.Stale || entry.Oversize {
		return nil, false
	}
	item, found, err := n.Cache.Object(entry.Client, n.query())
	if !found {
		return nil, err == nil
	}
	node := &corev1.Node{}
	return node, scheme.Decode(item, node) == nil
}

// Get implements Node.
func (n OwnNode) Get(ctx context.Context) (*corev1.Node, error) {
	object, err := n.Client.Object(ctx, fetch.ForObject(n.Keyring.Own(), n.query(), wire.Protobuf))
	if err != nil {
		return nil, err
	}
	node := &corev1.Node{}
	return node, scheme.Decode(object.Item, node)
}

// PatchStatus implements Node. Unlike an apply, a patch cannot create a Node.
func (n OwnNode) PatchStatus(ctx context.Context, patch []byte) error {
	// The answer's metadata is much smaller than the Node, with its list of images.
	r := fetch.ForObject(n.Keyring.Own(), n.query().In(request.Metadata), wire.Protobuf)
	r.Method, r.Path = http.MethodPatch, r.Path+"/status"
	r.ContentType, r.Body = string(types.StrategicMergePatchType), patch
	object, err := n.Client.Object(ctx, r)
	if err != nil {
		return err
	}
	// Otherwise an agent's next patch of the Node would seem to have made this version, and not to be a no-op.
	meta, err := object.Item.Meta()
	n.Cache.NoteVersion(n.query().Resource, meta.RV)
	return err
}
