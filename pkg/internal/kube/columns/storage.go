package columns

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

func configMaps() Printer {
	return printerOf([]column{name(), text("Data"), text("Age")}, func(c *corev1.ConfigMap) metav1.TableRow {
		return row(c.Name, len(c.Data)+len(c.BinaryData), age(c))
	})
}

func secrets() Printer {
	return printerOf([]column{name(), text("Type"), text("Data"), text("Age")}, func(s *corev1.Secret) metav1.TableRow {
		return row(s.Name, s.Type, len(s.Data), age(s))
	})
}

func persistentVolumes() Printer {
	return printerOf([]column{
		name(), text("Capacity"), text("Access Modes"), text("Reclaim Policy"), text("Status"), text("Claim"),
		text("StorageClass"), text("VolumeAttributesClass"), text("Reason"), text("Age"), wide("VolumeMode"),
	}, func(v *corev1.PersistentVolume) metav1.TableRow {
		claim := ""
		if ref := v.Spec.ClaimRef; ref != nil {
			claim = ref.Namespace + "/" + ref.Name
		}
		return row(v.Name, v.Spec.Capacity.Storage().String(), accessModes(v.Spec.AccessModes),
			v.Spec.PersistentVolumeReclaimPolicy, volumePhase(v, string(v.Status.Phase)), claim,
			storageClass(v, v.Spec.StorageClassName), ptr.Deref(v.Spec.VolumeAttributesClassName, unset),
			v.Status.Reason, age(v), ptr.Deref(v.Spec.VolumeMode, unset))
	})
}

func persistentVolumeClaims() Printer {
	return printerOf([]column{
		name(), text("Status"), text("Volume"), text("Capacity"), text("Access Modes"),
		text("StorageClass"), text("VolumeAttributesClass"), text("Age"), wide("VolumeMode"),
	}, func(c *corev1.PersistentVolumeClaim) metav1.TableRow {
		var capacity, modes string
		if c.Spec.VolumeName != "" {
			capacity, modes = c.Status.Capacity.Storage().String(), accessModes(c.Status.AccessModes)
		}
		return row(c.Name, volumePhase(c, string(c.Status.Phase)), c.Spec.VolumeName, capacity, modes,
			storageClass(c, ptr.Deref(c.Spec.StorageClassName, "")), ptr.Deref(c.Spec.VolumeAttributesClassName, unset),
			age(c), ptr.Deref(c.Spec.VolumeMode, unset))
	})
}

func volumePhase(object metav1.Object, phase string) string {
	if object.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return phase
}

// storageClass prefers the old annotation to the field, as Kubernetes does.
func storageClass(object metav1.Object, field string) string {
	if class, ok := object.GetAnnotations()[corev1.BetaStorageClassAnnotation]; ok {
		return class
	}
	return field
}

func accessModes(modes []corev1.PersistentVolumeAccessMode) string {
	var abbreviations []string
	add := func(mode corev1.PersistentVolumeAccessMode, abbreviation string) {
		if slices.Contains(modes, mode) {
			abbreviations = append(abbreviations, abbreviation)
		}
	}
	add(corev1.ReadWriteOnce, "RWO")
	add(corev1.ReadOnlyMany, "ROX")
	add(corev1.ReadWriteMany, "RWX")
	add(corev1.ReadWriteOncePod, "RWOP")
	return join(abbreviations, "")
}
