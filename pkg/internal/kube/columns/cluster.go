package columns

import (
	"cmp"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

func nodes() Printer {
	return printerOf([]column{
		name(), text("Status"), text("Roles"), text("Age"), text("Version"),
		wide("Internal-IP"), wide("External-IP"), wide("OS-Image"), wide("Kernel-Version"), wide("Container-Runtime"),
	}, func(node *corev1.Node) metav1.TableRow {
		info := node.Status.NodeInfo
		kernel := cmp.Or(info.KernelVersion, unknown)
		if info.Architecture != "" {
			kernel += " (" + info.Architecture + ")"
		}
		return row(node.Name, nodeStatus(node), nodeRoles(node), age(node), info.KubeletVersion,
			nodeAddress(node, corev1.NodeInternalIP), nodeAddress(node, corev1.NodeExternalIP),
			cmp.Or(info.OSImage, unknown), kernel, cmp.Or(info.ContainerRuntimeVersion, unknown))
	})
}

func nodeStatus(node *corev1.Node) string {
	status := "Unknown"
	for _, c := range node.Status.Conditions {
		switch {
		case c.Type != corev1.NodeReady:
		case c.Status == corev1.ConditionTrue:
			status = "Ready"
		default:
			status = "NotReady"
		}
	}
	if node.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return status
}

func nodeRoles(node *corev1.Node) string {
	roles := sets.New(node.Labels["kubernetes.io/role"])
	for key := range node.Labels {
		if role, ok := strings.CutPrefix(key, "node-role.kubernetes.io/"); ok {
			roles.Insert(role)
		}
	}
	return join(sets.List(roles.Delete("")), none)
}

func nodeAddress(node *corev1.Node, t corev1.NodeAddressType) string {
	for _, address := range node.Status.Addresses {
		if address.Type == t {
			return address.Address
		}
	}
	return none
}

func namespaces() Printer {
	return printerOf([]column{name(), text("Status"), text("Age")}, func(n *corev1.Namespace) metav1.TableRow {
		return row(n.Name, n.Status.Phase, age(n))
	})
}

func leases() Printer {
	return printerOf([]column{name(), text("Holder"), text("Age")}, func(l *coordinationv1.Lease) metav1.TableRow {
		return row(l.Name, ptr.Deref(l.Spec.HolderIdentity, ""), age(l))
	})
}
