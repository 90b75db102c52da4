package workload

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// referenceSet gathers the objects that one pod names. An object is optional only if every reference to it is.
type referenceSet struct {
	pod        *corev1.Pod
	references []Reference
}

func (s *referenceSet) add(resource request.Resource, name string, optional *bool) {
	if name == "" {
		return
	}
	query := request.Query{Resource: resource, Form: request.Whole, Namespace: s.pod.Namespace, Name: name}
	i := slices.IndexFunc(s.references, func(r Reference) bool { return r.Query == query })
	if i < 0 {
		i, s.references = len(s.references), append(s.references, Reference{Query: query, Optional: true})
	}
	s.references[i].Optional = s.references[i].Optional && ptr.Deref(optional, false)
}

// Containers returns the pod's init and regular containers.
func Containers(pod *corev1.Pod) []corev1.Container {
	return slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
}

// SecretsAndConfigMaps returns those that the pod names.
func SecretsAndConfigMaps(pod *corev1.Pod) (queries []request.Query) {
	for _, reference := range specReferences(pod) {
		if resource := reference.Query.Resource; resource == Secrets || resource == ConfigMaps {
			queries = append(queries, reference.Query)
		}
	}
	return queries
}

func specReferences(pod *corev1.Pod) []Reference {
	s := &referenceSet{pod: pod}
	for _, secret := range pod.Spec.ImagePullSecrets {
		s.add(Secrets, secret.Name, ptr.To(true))
	}
	for _, container := range Containers(pod) {
		s.environment(container.Env, container.EnvFrom)
	}
	for _, container := range pod.Spec.EphemeralContainers {
		s.environment(container.Env, container.EnvFrom)
	}
	for _, volume := range pod.Spec.Volumes {
		s.volume(volume)
	}
	for _, claim := range pod.Spec.ResourceClaims {
		s.add(resourceClaims, ptr.Deref(claim.ResourceClaimName, ""), nil)
	}
	for _, claim := range pod.Status.ResourceClaimStatuses {
		s.add(resourceClaims, ptr.Deref(claim.ResourceClaimName, ""), nil)
	}
	return s.references
}

func (s *referenceSet) environment(variables []corev1.EnvVar, sources []corev1.EnvFromSource) {
	for _, variable := range variables {
		from := ptr.Deref(variable.ValueFrom, corev1.EnvVarSource{})
		if ref := from.ConfigMapKeyRef; ref != nil {
			s.add(ConfigMaps, ref.Name, ref.Optional)
		}
		if ref := from.SecretKeyRef; ref != nil {
			s.add(Secrets, ref.Name, ref.Optional)
		}
	}
	for _, source := range sources {
		if ref := source.ConfigMapRef; ref != nil {
			s.add(ConfigMaps, ref.Name, ref.Optional)
		}
		if ref := source.SecretRef; ref != nil {
			s.add(Secrets, ref.Name, ref.Optional)
		}
	}
}

func (s *referenceSet) volume(v corev1.Volume) {
	switch {
	case v.Secret != nil:
		s.add(Secrets, v.Secret.SecretName, v.Secret.Optional)
	case v.ConfigMap != nil:
		s.add(ConfigMaps, v.ConfigMap.Name, v.ConfigMap.Optional)
	case v.PersistentVolumeClaim != nil:
		s.add(Claims, v.PersistentVolumeClaim.ClaimName, nil)
	case v.Ephemeral != nil:
		s.add(Claims, s.pod.Name+"-"+v.Name, nil)
	case v.CSI != nil && v.CSI.NodePublishSecretRef != nil:
		s.add(Secrets, v.CSI.NodePublishSecretRef.Name, nil)
	case v.ISCSI != nil && v.ISCSI.SecretRef != nil:
		s.add(Secrets, v.ISCSI.SecretRef.Name, nil)
	case v.AzureFile != nil:
		s.add(Secrets, v.AzureFile.SecretName, nil)
	case v.FlexVolume != nil && v.FlexVolume.SecretRef != nil:
		s.add(Secrets, v.FlexVolume.SecretRef.Name, nil)
	case v.Projected != nil:
		for _, source := range v.Projected.Sources {
			if source.Secret != nil {
				s.add(Secrets, source.Secret.Name, source.Secret.Optional)
			}
			if source.ConfigMap != nil {
				s.add(ConfigMaps, source.ConfigMap.Name, source.ConfigMap.Optional)
			}
		}
	}
}
