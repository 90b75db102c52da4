package integration

import (
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// printedResource is a resource whose columns Holdfast knows, and a way to make up its objects, status included.
type printedResource struct {
	worldResource
	count int
}

func printedResources() []printedResource {
	printed := func(root, plural string, count int, build func(dice) worldObject) printedResource {
		clusterScoped := plural == "nodes" || plural == "namespaces" || plural == "persistentvolumes"
		return printedResource{worldResource{root: root, plural: plural, clusterScoped: clusterScoped, build: build}, count}
	}
	return []printedResource{
		printed("/api/v1", "pods", 250, randomPod),
		printed("/api/v1", "nodes", 20, randomNode),
		printed("/api/v1", "services", 25, randomService),
		printed("/api/v1", "endpoints", 20, randomEndpoints),
		printed("/apis/discovery.k8s.io/v1", "endpointslices", 20, randomEndpointSlice),
		printed("/api/v1", "events", 15, randomCoreEvent),
		printed("/apis/events.k8s.io/v1", "events", 10, randomEvent),
		printed("/api/v1", "persistentvolumes", 15, randomVolume),
		printed("/api/v1", "persistentvolumeclaims", 15, randomClaim),
		printed("/apis/batch/v1", "jobs", 40, randomJob),
		printed("/api/v1", "namespaces", 10, func(dice) worldObject { return &corev1.Namespace{} }),
		printed("/api/v1", "serviceaccounts", 2, func(dice) worldObject { return &corev1.ServiceAccount{} }),
		printed("/api/v1", "configmaps", 6, func(d dice) worldObject {
			return &corev1.ConfigMap{Data: someLabels(d, "a", "b"), BinaryData: pick(d, nil, map[string][]byte{"c": {0}})}
		}),
		printed("/api/v1", "secrets", 6, func(d dice) worldObject {
			return &corev1.Secret{Type: pick[corev1.SecretType](d, "", "example.com/other"), StringData: someLabels(d, "a", "b")}
		}),
		printed("/apis/coordination.k8s.io/v1", "leases", 5, func(d dice) worldObject {
			return &coordinationv1.Lease{Spec: coordinationv1.LeaseSpec{HolderIdentity: maybe(d, "holder")}}
		}),
		printed("/apis/apps/v1", "deployments", 6, func(d dice) worldObject {
			return &appsv1.Deployment{
				Spec:   appsv1.DeploymentSpec{Replicas: maybe[int32](d, 0, 7), Selector: randomSelector(d), Template: randomTemplate(d)},
				Status: appsv1.DeploymentStatus{Replicas: 6, UpdatedReplicas: 5, ReadyReplicas: 4, AvailableReplicas: d.Int32N(4)},
			}
		}),
		printed("/apis/apps/v1", "replicasets", 6, func(d dice) worldObject {
			return &appsv1.ReplicaSet{
				Spec:   appsv1.ReplicaSetSpec{Replicas: maybe[int32](d, 0, 7), Selector: randomSelector(d), Template: randomTemplate(d)},
				Status: appsv1.ReplicaSetStatus{Replicas: 6, ReadyReplicas: d.Int32N(4)},
			}
		}),
		printed("/apis/apps/v1", "statefulsets", 6, func(d dice) worldObject {
			return &appsv1.StatefulSet{
				Spec:   appsv1.StatefulSetSpec{Replicas: maybe[int32](d, 0, 7), Selector: randomSelector(d), Template: randomTemplate(d)},
				Status: appsv1.StatefulSetStatus{Replicas: 6, ReadyReplicas: d.Int32N(4)},
			}
		}),
		printed("/apis/apps/v1", "daemonsets", 6, func(d dice) worldObject {
			return &appsv1.DaemonSet{
				Spec: appsv1.DaemonSetSpec{Selector: randomSelector(d), Template: randomTemplate(d)},
				Status: appsv1.DaemonSetStatus{
					DesiredNumberScheduled: 7, CurrentNumberScheduled: 6, NumberReady: 5, UpdatedNumberScheduled: 4, NumberAvailable: d.Int32N(4),
				},
			}
		}),
	}
}

// maybe is nil half of the time.
func maybe[T any](d dice, choices ...T) *T { return pick(d, nil, new(pick(d, choices...))) }

// some keeps each choice half of the time.
func some[T any](d dice, choices ...T) (kept []T) {
	for _, choice := range choices {
		if d.oneIn(2) {
			kept = append(kept, choice)
		}
	}
	return kept
}

func someLabels(d dice, keys ...string) map[string]string {
	labels := map[string]string{}
	for _, key := range some(d, keys...) {
		labels[key] = pick(d, "", "edge", "till")
	}
	return labels
}

func daysAgo(d dice) metav1.Time {
	return metav1.NewTime(time.Now().Add(-time.Duration(10+d.IntN(300)) * 24 * time.Hour))
}

func randomPod(d dice) worldObject {
	pod := newPod("", pick(d, "", "a"))
	pod.Spec.Containers = nil
	pod.Status = corev1.PodStatus{
		Phase:  pick(d, corev1.PodPending, corev1.PodRunning, corev1.PodRunning, corev1.PodSucceeded, corev1.PodFailed),
		Reason: pick(d, "", "", "", "Evicted", "NodeLost"), PodIP: pick(d, "", "10.0.0.1"),
	}
	if pod.Spec.NodeName == "" {
		pod.Status.NominatedNodeName = pick(d, "", "b")
	}
	for _, name := range some(d, "init-a", "init-b") {
		pod.Spec.InitContainers = append(pod.Spec.InitContainers,
			corev1.Container{Name: name, Image: "init", RestartPolicy: maybe(d, corev1.ContainerRestartPolicyAlways)})
		pod.Status.InitContainerStatuses = append(pod.Status.InitContainerStatuses, randomContainerStatus(d, name))
	}
	for _, name := range append(some(d, "b", "c"), "a") {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Image: "app"})
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, randomContainerStatus(d, name))
	}
	for _, gate := range some[corev1.PodConditionType](d, "example.com/a", "example.com/b") {
		pod.Spec.ReadinessGates = append(pod.Spec.ReadinessGates, corev1.PodReadinessGate{ConditionType: gate})
	}
	for _, t := range some(d, corev1.PodReady, corev1.PodInitialized, corev1.PodScheduled, "example.com/a", "example.com/b") {
		pod.Status.Conditions = append(pod.Status.Conditions, corev1.PodCondition{
			Type: t, Status: pick(d, corev1.ConditionTrue, corev1.ConditionTrue, corev1.ConditionFalse), Reason: pick(d, "", corev1.PodReasonSchedulingGated),
		})
	}
	return pod
}

func randomContainerStatus(d dice, name string) corev1.ContainerStatus {
	running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}
	return corev1.ContainerStatus{
		Name: name, Ready: !d.oneIn(4), Started: maybe(d, true, true, false), RestartCount: pick[int32](d, 0, 1, 5),
		LastTerminationState: corev1.ContainerState{Terminated: maybe(d, corev1.ContainerStateTerminated{FinishedAt: daysAgo(d)})},
		State: pick(d, running, running, running,
			corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: pick(d, "", "PodInitializing", "CrashLoopBackOff")}},
			corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: "Completed"}},
			corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: pick(d, "Completed", "")}},
			corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: pick(d, "", "OOMKilled"), ExitCode: 137, Signal: pick[int32](d, 0, 9)}}),
	}
}

func randomNode(d dice) worldObject {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Labels: someLabels(d, "kubernetes.io/role", "node-role.kubernetes.io/edge", "node-role.kubernetes.io/a", "other")},
		Spec:       corev1.NodeSpec{Unschedulable: d.oneIn(3)},
		Status: corev1.NodeStatus{
			Conditions: some(d, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue},
				corev1.NodeCondition{Type: corev1.NodeReady, Status: pick(d, corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown)}),
			Addresses: some(d, corev1.NodeAddress{Type: corev1.NodeExternalIP, Address: "192.0.2.1"},
				corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "10.0.0.2"}, corev1.NodeAddress{Type: corev1.NodeInternalIP, Address: "10.0.0.1"}),
			NodeInfo: corev1.NodeSystemInfo{
				KubeletVersion: pick(d, "", "v1.34.3"), OSImage: pick(d, "", "Debian"), KernelVersion: pick(d, "", "6.1"),
				Architecture: pick(d, "", "arm64"), ContainerRuntimeVersion: pick(d, "", "containerd://2"),
			},
		},
	}
}

func randomService(d dice) worldObject {
	s := &corev1.Service{Spec: corev1.ServiceSpec{
		Type:     pick(d, corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeExternalName),
		Selector: someLabels(d, "b", "a"), ExternalIPs: some(d, "192.0.2.1"),
		Ports: append(some(d, corev1.ServicePort{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP}), corev1.ServicePort{Name: "web", Port: 80}),
	}}
	switch s.Spec.Type {
	case corev1.ServiceTypeClusterIP:
		s.Spec.ClusterIP = pick(d, "", "None")
	case corev1.ServiceTypeExternalName:
		s.Spec.ExternalName, s.Spec.Ports = "example.com", nil
	case corev1.ServiceTypeLoadBalancer:
		s.Status.LoadBalancer.Ingress = pick(d, nil, []corev1.LoadBalancerIngress{{Hostname: "balancer.example.com"}, {IP: "192.0.2.9", Hostname: "a.example.com"}})
	}
	return s
}

//nolint:staticcheck // Endpoints are deprecated, but still served.
func randomEndpoints(d dice) worldObject {
	endpoints := &corev1.Endpoints{}
	for _, subnet := range some(d, "10.0.1.", "fd00::") {
		endpoints.Subsets = append(endpoints.Subsets, corev1.EndpointSubset{
			Addresses:         some(d, corev1.EndpointAddress{IP: subnet + "1"}, corev1.EndpointAddress{IP: subnet + "2"}),
			NotReadyAddresses: []corev1.EndpointAddress{{IP: subnet + "3"}},
			Ports:             some(d, corev1.EndpointPort{Name: "a", Port: 80}, corev1.EndpointPort{Name: "b", Port: 81}, corev1.EndpointPort{Name: "c", Port: 82}),
		})
	}
	return endpoints
}

func randomEndpointSlice(d dice) worldObject {
	slice := &discoveryv1.EndpointSlice{AddressType: discoveryv1.AddressTypeIPv4}
	for i := range d.Int32N(6) {
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new(fmt.Sprint("port-", i)), Port: maybe(d, 80+i)})
	}
	for i := range d.IntN(5) {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{Addresses: append(some(d, fmt.Sprint("10.0.1.", i+1)), fmt.Sprint("10.0.2.", i+1))})
	}
	return slice
}

func randomCoreEvent(d dice) worldObject {
	return &corev1.Event{
		InvolvedObject: corev1.ObjectReference{Kind: "Pod", Namespace: metav1.NamespaceDefault, Name: pick(d, "", "app"), FieldPath: pick(d, "", "spec.containers{a}")},
		Type:           corev1.EventTypeWarning, Reason: "BackOff", Message: " a <message>\n", Count: d.Int32N(3),
		Source:         corev1.EventSource{Component: pick(d, "", "kubelet"), Host: pick(d, "", "a")},
		FirstTimestamp: pick(d, metav1.Time{}, daysAgo(d)), LastTimestamp: pick(d, metav1.Time{}, daysAgo(d)),
	}
}

func randomEvent(d dice) worldObject {
	return &eventsv1.Event{
		Regarding: corev1.ObjectReference{Kind: "Node", Name: "a"}, Type: corev1.EventTypeNormal, Reason: "Started", Action: "Start", Note: "a note",
		ReportingController: "example.com/controller", ReportingInstance: "b", EventTime: metav1.MicroTime(daysAgo(d)),
		Series: maybe(d, eventsv1.EventSeries{Count: 4, LastObservedTime: metav1.MicroTime(daysAgo(d))}),
	}
}

func randomAccessModes(d dice) []corev1.PersistentVolumeAccessMode {
	return pick(d, append(some(d, corev1.ReadWriteMany, corev1.ReadOnlyMany), corev1.ReadWriteOnce), []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod})
}

func randomSize(d dice) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(pick(d, "1Gi", "1536Mi", "5G"))}
}

func randomVolume(d dice) worldObject {
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Annotations: someLabels(d, corev1.BetaStorageClassAnnotation)},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: randomSize(d), AccessModes: randomAccessModes(d), StorageClassName: pick(d, "", "fast"),
			VolumeMode: maybe(d, corev1.PersistentVolumeBlock), VolumeAttributesClassName: maybe(d, "gold"),
			ClaimRef:               maybe(d, corev1.ObjectReference{Namespace: "shop", Name: "data"}),
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "example.com", VolumeHandle: "a"}},
		},
		Status: corev1.PersistentVolumeStatus{Phase: pick(d, corev1.VolumeBound, corev1.VolumeFailed), Reason: pick(d, "", "Broken")},
	}
}

func randomClaim(d dice) worldObject {
	return &corev1.PersistentVolumeClaim{
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: randomAccessModes(d), Resources: corev1.VolumeResourceRequirements{Requests: randomSize(d)},
			VolumeName: pick(d, "", "volume"), StorageClassName: maybe(d, "fast"), VolumeAttributesClassName: maybe(d, "gold"),
		},
		Status: corev1.PersistentVolumeClaimStatus{Phase: pick(d, corev1.ClaimPending, corev1.ClaimBound), AccessModes: randomAccessModes(d), Capacity: pick(d, nil, randomSize(d))},
	}
}

func randomSelector(d dice) *metav1.LabelSelector {
	return &metav1.LabelSelector{
		MatchLabels:      map[string]string{"app": "x"},
		MatchExpressions: some(d, metav1.LabelSelectorRequirement{Key: "tier", Operator: metav1.LabelSelectorOpNotIn, Values: []string{"b", "a"}}),
	}
}

func randomTemplate(d dice) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "x"}}, Spec: corev1.PodSpec{
		NodeSelector: someLabels(d, "b", "a"),
		Containers:   append(some(d, corev1.Container{Name: "b", Image: "other:2"}), corev1.Container{Name: "a", Image: "app:1"}),
	}}
}

func randomJob(d dice) worldObject {
	job := &batchv1.Job{Spec: batchv1.JobSpec{Completions: maybe[int32](d, 2), Parallelism: maybe[int32](d, 1, 3), Template: randomTemplate(d)}}
	job.Spec.Template.Spec.RestartPolicy = corev1.RestartPolicyNever
	job.Status.Succeeded = d.Int32N(3)
	// Only these sets of conditions are valid.
	conditions := pick(d, nil, []batchv1.JobConditionType{batchv1.JobSuspended},
		[]batchv1.JobConditionType{batchv1.JobFailureTarget}, []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed},
		[]batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet}, []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete})
	for _, t := range conditions {
		job.Status.Conditions = append(job.Status.Conditions, batchv1.JobCondition{Type: t, Status: corev1.ConditionTrue})
		job.Status.StartTime = new(daysAgo(d))
		if t == batchv1.JobComplete {
			job.Status.CompletionTime = new(metav1.NewTime(job.Status.StartTime.Add(90 * time.Second)))
		}
	}
	return job
}
