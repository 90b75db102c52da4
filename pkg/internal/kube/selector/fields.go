package selector

import (
	"cmp"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	resourcev1 "k8s.io/api/resource/v1"
	resourcev1beta1 "k8s.io/api/resource/v1beta1"
	resourcev1beta2 "k8s.io/api/resource/v1beta2"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// fieldReader decodes an item, and returns the values of its selectable fields.
type fieldReader func(wire.Item) (fields.Set, error)

func reader[T any, P interface {
	*T
	scheme.Message
}](read func(P) fields.Set) fieldReader {
	return func(item wire.Item) (fields.Set, error) {
		object := P(new(T))
		if err := scheme.Decode(item, object); err != nil {
			return nil, err
		}
		return read(object), nil
	}
}

func isSelectable(resource request.Resource, field string) bool {
	read := selectable[resource]
	if read == nil {
		return false
	}
	// An empty protobuf message decodes to an empty object, which still yields the name of every field.
	values, _ := read(wire.Item{Encoding: wire.Protobuf})
	return values.Has(field)
}

// selectable holds the fields, beyond name and namespace, that the API server selects on.
var selectable = map[request.Resource]fieldReader{
	request.Core("pods"): reader(func(p *corev1.Pod) fields.Set {
		return fields.Set{
			"spec.nodeName":            p.Spec.NodeName,
			"spec.host":                p.Spec.NodeName,
			"spec.restartPolicy":       string(p.Spec.RestartPolicy),
			"spec.schedulerName":       p.Spec.SchedulerName,
			"spec.serviceAccountName":  p.Spec.ServiceAccountName,
			"spec.hostNetwork":         strconv.FormatBool(p.Spec.HostNetwork),
			"status.phase":             string(p.Status.Phase),
			"status.podIP":             p.Status.PodIP,
			"status.nominatedNodeName": p.Status.NominatedNodeName,
			// The API server accepts this field, but gives it no value.
			"status.podIPs": "",
		}
	}),
	request.Core("nodes"): reader(func(n *corev1.Node) fields.Set {
		return fields.Set{"spec.unschedulable": strconv.FormatBool(n.Spec.Unschedulable)}
	}),
	request.Core("namespaces"): reader(func(n *corev1.Namespace) fields.Set {
		return fields.Set{"status.phase": string(n.Status.Phase)}
	}),
	request.Core("secrets"): reader(func(s *corev1.Secret) fields.Set {
		return fields.Set{"type": string(s.Type)}
	}),
	request.Core("services"): reader(func(s *corev1.Service) fields.Set {
		return fields.Set{"spec.clusterIP": s.Spec.ClusterIP, "spec.type": string(s.Spec.Type)}
	}),
	request.Core("replicationcontrollers"): reader(func(r *corev1.ReplicationController) fields.Set {
		return fields.Set{"status.replicas": strconv.Itoa(int(r.Status.Replicas))}
	}),
	request.Core("events"): reader(func(e *corev1.Event) fields.Set {
		return withReference("involvedObject.", e.InvolvedObject, fields.Set{
			"reason":             e.Reason,
			"reportingComponent": e.ReportingController,
			"source":             cmp.Or(e.Source.Component, e.ReportingController),
			"type":               e.Type,
		})
	}),
	{Group: "events.k8s.io", Version: "v1", Plural: "events"}: reader(func(e *eventsv1.Event) fields.Set {
		return withReference("regarding.", e.Regarding, fields.Set{
			"reason": e.Reason, "reportingController": e.ReportingController, "type": e.Type,
		})
	}),
	{Group: "batch", Version: "v1", Plural: "jobs"}: reader(func(j *batchv1.Job) fields.Set {
		return fields.Set{"status.successful": strconv.Itoa(int(j.Status.Succeeded))}
	}),
	certificates("v1", "certificatesigningrequests"):  signingRequestFields,
	certificates("v1", "clustertrustbundles"):         trustBundleFields,
	certificates("v1beta1", "clustertrustbundles"):    trustBundleFields,
	certificates("v1", "podcertificaterequests"):      podCertificateFields,
	certificates("v1beta1", "podcertificaterequests"): podCertificateFields,
	resourceSlices("v1"): reader(func(s *resourcev1.ResourceSlice) fields.Set {
		return resourceSliceFields(ptr.Deref(s.Spec.NodeName, ""), s.Spec.Driver, s.Spec.Pool.Name)
	}),
	resourceSlices("v1beta2"): reader(func(s *resourcev1beta2.ResourceSlice) fields.Set {
		return resourceSliceFields(ptr.Deref(s.Spec.NodeName, ""), s.Spec.Driver, s.Spec.Pool.Name)
	}),
	resourceSlices("v1beta1"): reader(func(s *resourcev1beta1.ResourceSlice) fields.Set {
		return resourceSliceFields(s.Spec.NodeName, s.Spec.Driver, s.Spec.Pool.Name)
	}),
}

var signingRequestFields = reader(func(r *certificatesv1.CertificateSigningRequest) fields.Set {
	return fields.Set{"spec.signerName": r.Spec.SignerName}
})

// These two serve v1beta1 as well, where the fields that they read have the same names and protobuf numbers as in v1.
var (
	trustBundleFields = reader(func(b *certificatesv1.ClusterTrustBundle) fields.Set {
		return fields.Set{"spec.signerName": b.Spec.SignerName}
	})
	podCertificateFields = reader(func(r *certificatesv1.PodCertificateRequest) fields.Set {
		return fields.Set{
			"spec.signerName": r.Spec.SignerName,
			"spec.podName":    r.Spec.PodName,
			"spec.nodeName":   string(r.Spec.NodeName),
		}
	})
)

func certificates(version, plural string) request.Resource {
	return request.Resource{Group: certificatesv1.GroupName, Version: version, Plural: plural}
}

func resourceSlices(version string) request.Resource {
	return request.Resource{Group: resourcev1.GroupName, Version: version, Plural: "resourceslices"}
}

func resourceSliceFields(node, driver, pool string) fields.Set {
	return fields.Set{"spec.nodeName": node, "spec.driver": driver, "spec.pool.name": pool}
}

func withReference(prefix string, ref corev1.ObjectReference, set fields.Set) fields.Set {
	set[prefix+"kind"] = ref.Kind
	set[prefix+"namespace"] = ref.Namespace
	set[prefix+"name"] = ref.Name
	set[prefix+"uid"] = string(ref.UID)
	set[prefix+"apiVersion"] = ref.APIVersion
	set[prefix+"resourceVersion"] = ref.ResourceVersion
	set[prefix+"fieldPath"] = ref.FieldPath
	return set
}
