package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

type collector struct {
	pod        *corev1.Pod
	references []Reference
}

func (c *collector) add(resource request.Resource, name string, optional *bool) {
	if name == "" {
		return
	}
	query := request.Query{Resource: resource, Form: request.Whole, Namespace: c.pod.Namespace, Name: name}
	i := slices.IndexFunc(c.references, func(r Reference) bool { return r.Query == query })
	if i < 0 {
		i, c.references = len(c.references), append(c.references, Reference{Query: query, Optional: true})
	}
	c.references[i].Optional = c.references[i].Optional && ptr.Deref(optional, false)
}

// Containers returns the pod's init and regular containers.
func Containers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

func specReferences(pod *corev1.Pod) []Reference {
	c := &collector{pod: pod}
	for _, secret := range pod.Spec.ImagePullSecrets {
		c.add(Secrets, secret.Name, ptr.To(true))
	}
	for _, container := range Containers(pod) {
		c.environment(container.Env, container.EnvFrom)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		c.environment(container.Env, container.EnvFrom)
	}
	for _, volume := range pod.Spec.Volumes {
		c.volume(volume)
	}
	for _, claim := range pod.Spec.ResourceClaims {
		c.add(resourceClaims, ptr.Deref(claim.ResourceClaimName, ""), nil)
	}
	for _, claim := range pod.Status.ResourceClaimStatuses {
		c.add(resourceClaims, ptr.Deref(claim.ResourceClaimName, ""), nil)
	}
	return c.references
}

func (c *collector) environment(variables []corev1.EnvVar, sources []corev1.EnvFromSource) {
	for _, variable := range variables {
		from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
		if ref := from.ConfigMapKeyRef; ref != nil {
			c.add(ConfigMaps, ref.Name, ref.Optional)
		}
		if ref := from.SecretKeyRef; ref != nil {
			c.add(Secrets, ref.Name, ref.Optional)
		}
	}
	for _, source := range sources {
		if ref := source.ConfigMapRef; ref != nil {
			c.add(ConfigMaps, ref.Name, ref.Optional)
		}
		if ref := source.SecretRef; ref != nil {
			c.add(Secrets, ref.Name, ref.Optional)
		}
	}
}

func (c *collector) volume(v corev1.Volume) {
	switch {
	case v.Secret != nil:
		c.add(Secrets, v.Secret.SecretName, v.Secret.Optional)
	case v.ConfigMap != nil:
		c.add(ConfigMaps, v.ConfigMap.Name, v.ConfigMap.Optional)
	case v.PersistentVolumeClaim != nil:
		c.add(Claims, v.PersistentVolumeClaim.ClaimName, nil)
	case v.Ephemeral != nil:
		c.add(Claims, c.pod.Name+"-"+v.Name, nil)
	case v.CSI != nil && v.CSI.NodePublishSecretRef != nil:
		c.add(Secrets, v.CSI.NodePublishSecretRef.Name, nil)
	case v.ISCSI != nil && v.ISCSI.SecretRef != nil:
		c.add(Secrets, v.ISCSI.SecretRef.Name, nil)
	case v.AzureFile != nil:
		c.add(Secrets, v.AzureFile.SecretName, nil)
	case v.FlexVolume != nil && v.FlexVolume.SecretRef != nil:
		c.add(Secrets, v.FlexVolume.SecretRef.Name, nil)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				c.add(Secrets, source.Secret.Name, source.Secret.Optional)
			}
			if source.ConfigMap != nil {
				c.add(ConfigMaps, source.ConfigMap.Name, source.ConfigMap.Optional)
			}
		}
	}
}
