package check

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/csinode"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// kubelet keeps these annotations on its Node.
const (
	controllerAttaches = "volumes.kubernetes.io/controller-managed-attach-detach"
	csiNodeIDs         = "csi.volume.kubernetes.io/nodeid"
)

func storage(plural, name string) request.Query {
	resource := request.Resource{Group: storagev1.GroupName, Version: "v1", Plural: plural}
	return request.Query{Resource: resource, Name: name}
}

func (p podCheck) checkVolumes(ctx context.Context) {
	for _, v := range p.pod.Spec.Volumes {
		switch {
		case v.Projected != nil:
			p.checkProjected(v.Name, v.Projected.Sources)
		case v.PersistentVolumeClaim != nil:
			p.checkClaim(ctx, v.Name, v.PersistentVolumeClaim.ClaimName)
		case v.Ephemeral != nil:
			p.checkClaim(ctx, v.Name, p.pod.Name+"-"+v.Name)
		case v.CSI != nil:
			p.checkCSI(ctx, v.Name, v.CSI.Driver, "")
		case v.ISCSI != nil, v.FC != nil:
			p.checkInTreeAttach(v.Name)
		}
	}
}

func (p podCheck) checkProjected(volume string, sources []corev1.VolumeProjection) {
	for _, source := range sources {
		switch {
		case source.ServiceAccountToken != nil:
			p.checkToken(volume, source.ServiceAccountToken.Audience, source.ServiceAccountToken.ExpirationSeconds)
		case source.ClusterTrustBundle != nil:
			p.checkKubeletsList(Volume, "clustertrustbundles.certificates.k8s.io", "volume "+volume)
		case source.PodCertificate != nil:
			p.fail(Volume, "volume "+volume+" projects a pod certificate, whose key kubelet keeps only in memory, "+
				"so a reboot takes a new one (POST podcertificaterequests)", "give the pod its certificate in a Secret")
		}
	}
}

// checkClaim says nothing about a claim or a volume that is not stored, which checkReferences reports.
func (p podCheck) checkClaim(ctx context.Context, volume, name string) {
	query := request.Query{Resource: workload.Claims, Namespace: p.pod.Namespace, Name: name}
	claim, stored := workload.Get[corev1.PersistentVolumeClaim](p.Cache, p.node, query)
	if !stored {
		return
	}
	if claim.Spec.VolumeName == "" {
		p.fail(Volume, fmt.Sprintf("volume %s has a claim that is not bound (%s)", volume, get(query)),
			"let it be provisioned while online")
		return
	}
	bound := request.Query{Resource: workload.Volumes, Name: claim.Spec.VolumeName}
	pv, _ := workload.Get[corev1.PersistentVolume](p.Cache, p.node, bound)
	switch {
	case pv.Spec.CSI != nil:
		p.checkCSI(ctx, volume, pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle)
	case pv.Spec.ISCSI != nil, pv.Spec.FC != nil:
		p.checkInTreeAttach(volume)
	}
}

func (p podCheck) ownNode() (*corev1.Node, bool) {
	return workload.Get[corev1.Node](p.Cache, p.node, request.Query{Resource: request.Core("nodes"), Name: p.Node})
}

func (p podCheck) checkInTreeAttach(volume string) {
	if node, _ := p.ownNode(); node.Annotations[controllerAttaches] == "true" {
		p.fail(Volume, "kubelet attaches the iSCSI or Fibre Channel volume "+volume+" only after it has reported it "+
			"in use (PATCH /api/v1/nodes/"+p.Node+"/status), which is a real write", "use a CSI driver for it")
	}
}

// checkCSI follows kubelet from the driver's registration to the mount. An inline volume has no handle.
func (p podCheck) checkCSI(ctx context.Context, volume, name, handle string) {
	if err := p.checkRegistration(ctx, name); err != nil {
		p.fail(Volume, fmt.Sprintf("the driver of volume %s, %s, cannot register: %v", volume, name, err),
			"let the driver run on this node, and restart kubelet while online")
	}
	if !p.checkKubeletsList(Volume, "csidrivers.storage.k8s.io", "volume "+volume) {
		return
	}
	// A driver with no CSIDriver has the defaults.
	driver, _ := workload.Get[storagev1.CSIDriver](p.Cache, p.node, storage("csidrivers", name))
	for _, token := range driver.Spec.TokenRequests {
		p.checkToken(volume, token.Audience, token.ExpirationSeconds)
	}
	if handle == "" || !ptr.Deref(driver.Spec.AttachRequired, true) {
		return
	}
	query := storage("volumeattachments", fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+name+p.Node))))
	attachment, _ := workload.Get[storagev1.VolumeAttachment](p.Cache, p.node, query)
	if !attachment.Status.Attached {
		p.fail(Volume, fmt.Sprintf("volume %s is not known to be attached (%s)", volume, get(query)),
			"let it attach, and "+restartPod)
	}
}

// checkRegistration returns why kubelet could not register a CSI driver without changing anything upstream.
func (p podCheck) checkRegistration(ctx context.Context, driver string) error {
	kubelet := identity.Identity{ID: p.node.View.Key.Identity, IsNodeIdentity: true}
	query := request.Query{Resource: csinode.Resource, Name: p.Node}
	read := request.Saved{
		Method: http.MethodGet, URI: query.Path() + "/" + p.Node + "?resourceVersion=0",
		Accept: wire.MediaProtobuf + "," + wire.MediaJSON,
	}
	if answer := p.Rehearser.Rehearse(ctx, kubelet, "", read); answer.Code != http.StatusOK {
		return fmt.Errorf("%s %s", get(query), refusal(answer))
	}
	csiNode, _ := workload.Get[storagev1.CSINode](p.Cache, p.node, query)
	i := slices.IndexFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
	if i < 0 {
		return fmt.Errorf("the stored CSINode does not list it, and adding it is a real write (PUT %s/%s)",
			query.Path(), p.Node)
	}
	patch := request.Saved{
		Method: http.MethodPatch, URI: "/api/v1/nodes/" + p.Node + "/status", Accept: read.Accept,
		ContentType: string(types.StrategicMergePatchType), Body: []byte("{}"),
	}
	node, _ := p.ownNode()
	registered := csiNode.Spec.Drivers[i]
	var ids map[string]string
	_ = json.Unmarshal([]byte(node.Annotations[csiNodeIDs]), &ids) // An unreadable one lists no driver.
	lacksLabel := slices.ContainsFunc(registered.TopologyKeys, func(key string) bool {
		return !metav1.HasLabel(node.ObjectMeta, key)
	})
	if ids[driver] != registered.NodeID || lacksLabel {
		return fmt.Errorf("the Node lacks the driver's ID or topology, and adding that is a real write (PATCH %s)",
			patch.URI)
	}
	// For a driver with a topology, kubelet patches its Node even if there is nothing to change.
	answer := p.Rehearser.Rehearse(ctx, kubelet, "", patch)
	if answer.Code != http.StatusOK && len(registered.TopologyKeys) > 0 {
		return fmt.Errorf("PATCH %s %s", patch.URI, refusal(answer))
	}
	return nil
}
