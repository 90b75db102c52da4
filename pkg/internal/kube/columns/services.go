package columns

import (
	"cmp"
	"fmt"
	"net"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"
)

func services() Printer {
	return printerOf([]column{
		name(), text("Type"), text("Cluster-IP"), text("External-IP"), text("Port(s)"), text("Age"), wide("Selector"),
	}, func(s *corev1.Service) metav1.TableRow {
		var ports []string
		for _, p := range s.Spec.Ports {
			numbers := strconv.Itoa(int(p.Port))
			if p.NodePort > 0 {
				numbers += ":" + strconv.Itoa(int(p.NodePort))
			}
			ports = append(ports, numbers+"/"+string(p.Protocol))
		}
		return row(s.Name, s.Spec.Type, cmp.Or(s.Spec.ClusterIP, none), externalAddresses(s), join(ports, none), age(s),
			labels.FormatLabels(s.Spec.Selector))
	})
}

func externalAddresses(s *corev1.Service) string {
	switch s.Spec.Type {
	case corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort:
		return join(s.Spec.ExternalIPs, none)
	case corev1.ServiceTypeExternalName:
		return s.Spec.ExternalName
	case corev1.ServiceTypeLoadBalancer:
		balancers := sets.New[string]()
		for _, ingress := range s.Status.LoadBalancer.Ingress {
			balancers.Insert(cmp.Or(ingress.IP, ingress.Hostname))
		}
		return join(append(sets.List(balancers.Delete("")), s.Spec.ExternalIPs...), "<pending>")
	}
	return unknown
}

//nolint:staticcheck // Endpoints are deprecated, but still served.
func endpoints() Printer {
	return printerOf([]column{name(), text("Endpoints"), text("Age")}, func(e *corev1.Endpoints) metav1.TableRow {
		if len(e.Subsets) == 0 {
			return row(e.Name, none, age(e))
		}
		var targets []string
		for _, subset := range e.Subsets {
			for _, port := range subset.Ports {
				for _, address := range subset.Addresses {
					targets = append(targets, net.JoinHostPort(address.IP, strconv.Itoa(int(port.Port))))
				}
			}
			if len(subset.Ports) == 0 {
				for _, address := range subset.Addresses {
					targets = append(targets, address.IP)
				}
			}
		}
		return row(e.Name, firstFew(targets, ""), age(e))
	})
}

func endpointSlices() Printer {
	return printerOf([]column{
		name(), text("AddressType"), text("Ports"), text("Endpoints"), text("Age"),
	}, func(s *discoveryv1.EndpointSlice) metav1.TableRow {
		var ports, addresses []string
		for _, p := range s.Ports {
			port := ptr.Deref(p.Name, "*")
			if p.Port != nil {
				port = strconv.Itoa(int(*p.Port))
			}
			ports = append(ports, port)
		}
		for _, e := range s.Endpoints {
			addresses = append(addresses, e.Addresses...)
		}
		return row(s.Name, s.AddressType, firstFew(ports, unset), firstFew(addresses, unset), age(s))
	})
}

// firstFew is join for a list that may be long.
func firstFew(values []string, ifEmpty string) string {
	const shown = 3
	if len(values) <= shown {
		return join(values, ifEmpty)
	}
	return fmt.Sprintf("%s + %d more...", join(values[:shown], ""), len(values)-shown)
}
