//go:build node

package node_test

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

//go:embed testdata/coredns.yaml
var coreDNSManifests string

const podAddress = "169.254.68.1"

// TestWorkloadsSurviveAnOutage takes Services, DNS and the pods themselves through
// an offline reboot, an eviction and the reconnect.
func TestWorkloadsSurviveAnOutage(t *testing.T) {
	cluster := rig.Start(t, rig.Options{
		KubeProxyAddon: rig.NFTables,
		APIServerArgs: []string{
			"--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
			"--default-unreachable-toleration-seconds=5",
		},
		ControllerManagerArgs: []string{"--node-monitor-grace-period=30s", "--unhealthy-zone-threshold=0.99", "--node-eviction-rate=1"},
	})
	keepOneNodeHealthy(t, cluster)
	optInToTolerations(t, cluster)

	for name, options := range map[string]rig.NodeOptions{
		"iptables": {ProxyMode: rig.IPTables},
		"kubeadm": {
			KubeProxyDaemonSet: true, HoldfastArgs: []string{"--pod-access"},
			Images: []image.Image{image.Static("localhost/coredns:1", rig.AddonProgram(t, "coredns"))},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			options.Holdfast = true
			s := shop{cluster: cluster, node: cluster.AddNode(t, name, options), hasDNS: options.KubeProxyDaemonSet}
			s.open(t)
			s.rebootOffline(t)
			s.failProbe(t)
			s.reconnectAfterEviction(t)
		})
	}
}

// keepOneNodeHealthy is needed because the control plane evicts nothing once it has lost every node.
func keepOneNodeHealthy(t *testing.T, cluster *rig.Cluster) {
	const name = "healthy"
	_, err := cluster.Client.CoreV1().Nodes().Create(t.Context(), &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	leases := cluster.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	// The controller never notices the renewals of a Lease that it first saw without a renewTime.
	_, err = leases.Create(t.Context(), &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: coordinationv1.LeaseSpec{RenewTime: new(metav1.NowMicro())},
	}, metav1.CreateOptions{})
	rig.Must(t, err)
	go func() {
		// Slower than the controller's 5 s round, so that it sees the Lease as created in every run.
		const interval = 8 * time.Second
		for ctx := t.Context(); ctx.Err() == nil; {
			time.Sleep(interval)
			renewal := fmt.Sprintf(`{"spec":{"renewTime":%q}}`, time.Now().UTC().Format(metav1.RFC3339Micro))
			_, _ = leases.Patch(ctx, name, types.MergePatchType, []byte(renewal), metav1.PatchOptions{})
		}
	}()
}

func barePod(name, node string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: node, TerminationGracePeriodSeconds: new(int64(1)), Containers: []corev1.Container{{Name: "sleep", Image: image.BusyboxName}},
	}}
}

func optInToTolerations(t *testing.T, cluster *rig.Cluster) {
	policy, err := os.ReadFile("../../deploy/tolerations/policy.yaml")
	rig.Must(t, err)
	cluster.Apply(t, string(policy))
	core := cluster.Client.CoreV1()
	_, err = core.Namespaces().Patch(t.Context(), metav1.NamespaceDefault, types.MergePatchType,
		[]byte(`{"metadata":{"labels":{"holdfast.io/outlast-outages":"true"}}}`), metav1.PatchOptions{})
	rig.Must(t, err)
	rig.Eventually(t, patience, "the policy is in force", func(ctx context.Context) error {
		pod, err := core.Pods(metav1.NamespaceDefault).Create(ctx, barePod("probe", ""), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil && pod.Spec.Tolerations[0].TolerationSeconds != nil {
			err = errors.New("the tolerations are still bounded")
		}
		return err
	})
}

// shop is a node with two Services, and one pod whose namespace has not opted in to the policy.
type shop struct {
	cluster     *rig.Cluster
	node        *rig.Node
	hasDNS      bool
	front, back *web
	uids        map[string]types.UID
}

func (s *shop) unprotected() string { return "unprotected-" + s.node.Name }

func (s *shop) open(t *testing.T) {
	s.front, s.back = createWeb(t, s.cluster, s.node, "front"), createWeb(t, s.cluster, s.node, "back")
	_, err := s.cluster.Client.CoreV1().Pods(metav1.NamespacePublic).Create(t.Context(), barePod(s.unprotected(), s.node.Name), metav1.CreateOptions{})
	rig.Must(t, err)
	if s.hasDNS {
		s.cluster.Apply(t, strings.ReplaceAll(coreDNSManifests, "$NODE", s.node.Name))
		rig.Eventually(t, patience, "CoreDNS resolves", s.resolves)
		s.requirePodAddressIsPrivate(t)
	}
	s.front.awaitService(t)
	s.back.awaitService(t)
	s.uids = s.podUIDs(t)
	rig.Eventually(t, patience, "holdfast check warns of one pod's tolerations, and finds no error", s.checks)
	awaitHoldfast(t, s.node, true)
}

func (s *shop) podUIDs(t *testing.T) map[string]types.UID {
	pods, err := s.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + s.node.Name})
	rig.Must(t, err)
	uids := map[string]types.UID{}
	for _, pod := range pods.Items {
		if pod.DeletionTimestamp == nil {
			uids[pod.Name] = pod.UID
		}
	}
	return uids
}

func (s *shop) checks(ctx context.Context) error {
	output, _ := s.node.Try(ctx, nil, "sh", "-c", "holdfast check -o json; true")
	var report struct {
		Ready    bool
		Problems []struct{ Code, Subject string }
	}
	err := json.Unmarshal([]byte(output), &report)
	var warned []string
	for _, problem := range report.Problems {
		if problem.Code == "toleration" {
			warned = append(warned, problem.Subject)
		}
	}
	if err != nil || !report.Ready || !slices.Equal(warned, []string{"pod kube-public/" + s.unprotected()}) {
		return fmt.Errorf("it says %s", output)
	}
	return nil
}

// resolves asks CoreDNS through its own Service.
func (s *shop) resolves(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return s.node.Dial(ctx, "tcp", "10.96.0.10:53")
	}}
	podIP, err := s.node.PodIP(metav1.NamespaceDefault, s.front.name)
	for name, want := range map[string]string{s.front.name: s.front.clusterIP, "headless": podIP} {
		addresses, lookupErr := resolver.LookupHost(ctx, name+".default.svc.cluster.local.")
		err = errors.Join(err, expect(strings.Join(addresses, ","), want, lookupErr))
	}
	return err
}

func (s *shop) requirePodAddressIsPrivate(t *testing.T) {
	s.cluster.Router.Run(t, "ip", "route", "add", podAddress, "via", s.node.IP)
	conn, err := s.cluster.Router.Dial(t.Context(), "tcp", podAddress+":10268")
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(10*time.Second)))
	// Holdfast would wait for the TLS hello of a peer that it accepts.
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("another machine's connection to the pod address was not closed: %v", err)
	}
}

func (w *web) throughService(ctx context.Context) (string, error) {
	return w.node.Do(ctx, rig.Request{URL: "http://" + w.clusterIP + "/config/value", Timeout: time.Second})
}

// answers fails the test outright if the wrong pod does.
func (w *web) answers(t *testing.T) func(context.Context) error {
	return func(ctx context.Context) error {
		body, err := w.throughService(ctx)
		if err == nil && body != "config of "+w.name {
			t.Fatalf("the Service of %s led to %q", w.name, body)
		}
		return err
	}
}

func (s *shop) rebootOffline(t *testing.T) {
	before, err := s.node.PodIP(metav1.NamespaceDefault, s.front.name)
	rig.Must(t, err)
	s.node.Cut(t)
	s.node.PowerOff()
	s.node.Boot(t)
	goals := map[string]func(context.Context) error{"front answers": s.front.answers(t), "back answers": s.back.answers(t)}
	if s.hasDNS {
		goals["CoreDNS resolves"] = s.resolves
	}
	for what, check := range goals {
		rig.Eventually(t, bootBudget-time.Since(s.node.BootedAt), what, check)
	}
	t.Logf("%.1f s after the offline boot, every Service answers", time.Since(s.node.BootedAt).Seconds())
	// The later steps take a refused connection to mean that a Service has no endpoint.
	s.front.forgetUnansweredConnections(t)
	s.back.forgetUnansweredConnections(t)
	if after, err := s.node.PodIP(metav1.NamespaceDefault, s.front.name); err != nil || after == before {
		t.Fatalf("the pod kept the address %s, so the test proves nothing: %v", before, err)
	}
	rig.Must(t, s.checks(t.Context()))
}

func (s *shop) failProbe(t *testing.T) {
	ready := "/var/lib/kubelet/pods/" + string(s.uids[s.back.name]) + "/volumes/kubernetes.io~empty-dir/scratch/ready"
	s.node.Run(t, "rm", ready)
	rig.Eventually(t, patience, "the pod that fails its probe is out of its Service", func(ctx context.Context) error {
		// kube-proxy rejects the traffic of a Service with no endpoints.
		if err := s.back.answers(t)(ctx); !errors.Is(err, syscall.ECONNREFUSED) {
			return errors.Join(errors.New("the Service does not refuse"), err)
		}
		return s.back.serves(ctx)
	})
	s.node.Run(t, "touch", ready)
	rig.Eventually(t, patience, "it is back in", s.back.answers(t))
}

func (s *shop) reconnectAfterEviction(t *testing.T) {
	unprotected := s.cluster.Client.CoreV1().Pods(metav1.NamespacePublic)
	rig.Eventually(t, 2*patience, "the control plane evicts the pod with the default tolerations", func(ctx context.Context) error {
		pod, err := unprotected.Get(ctx, s.unprotected(), metav1.GetOptions{})
		if err == nil && pod.DeletionTimestamp == nil {
			err = errors.New("not yet")
		}
		return err
	})
	s.node.Mend(t)
	var caughtUp time.Time
	rig.Eventually(t, patience, "upstream has caught up, and the overlay has had time to end", func(ctx context.Context) error {
		// A rule that is missing refuses at once, where a busy machine would only be slow.
		if err := s.front.answers(t)(ctx); errors.Is(err, syscall.ECONNREFUSED) || s.front.hasRules(ctx) != nil {
			t.Fatalf("the Service failed during the reconnect: %v", err)
		}
		if caughtUp.IsZero() {
			if _, err := unprotected.Get(ctx, s.unprotected(), metav1.GetOptions{}); !apierrors.IsNotFound(err) {
				return errors.New("the evicted pod is still there")
			}
			if err := s.upstreamIsRight(ctx); err != nil {
				return err
			}
			caughtUp = time.Now()
		}
		if time.Since(caughtUp) < 20*time.Second {
			return errors.New("the overlay may still be there")
		}
		return s.front.answers(t)(ctx)
	})
	if after := s.podUIDs(t); !maps.Equal(after, s.uids) {
		t.Fatalf("the pods were %v and are %v", s.uids, after)
	}
	requireNoExits(t, s.node)
}

func (s *shop) upstreamIsRight(ctx context.Context) error {
	ip, err := s.node.PodIP(metav1.NamespaceDefault, s.front.name)
	list, listErr := s.cluster.Client.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).List(ctx,
		metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=" + s.front.name})
	if err = errors.Join(err, listErr); err != nil {
		return err
	}
	for _, slice := range list.Items {
		for _, e := range slice.Endpoints {
			if e.Addresses[0] == ip && *e.Conditions.Ready {
				return nil
			}
		}
	}
	return fmt.Errorf("upstream does not show %s as ready", ip)
}
