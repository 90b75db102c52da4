//go:build node

package node_test

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

// patience bounds steps whose speed is not under test.
const patience = 90 * time.Second

//go:embed testdata/web.yaml
var webManifests string

// web is a pod that serves its ConfigMap, Secret, token and emptyDir.
type web struct {
	cluster   *rig.Cluster
	node      *rig.Node
	name      string
	clusterIP string
}

// createWeb creates the workload and does not wait for it.
func createWeb(t testing.TB, cluster *rig.Cluster, node *rig.Node, name string) *web {
	t.Helper()
	w := &web{cluster: cluster, node: node, name: name + "-" + node.Name}
	cluster.Apply(t, strings.NewReplacer("$NAME", w.name, "$NODE", node.Name, "$IMAGE", image.BusyboxName).Replace(webManifests))
	w.clusterIP = clusterIPOf(t, cluster, w.name)
	return w
}

func clusterIPOf(t testing.TB, cluster *rig.Cluster, name string) string {
	t.Helper()
	service, err := cluster.Client.CoreV1().Services(metav1.NamespaceDefault).Get(t.Context(), name, metav1.GetOptions{})
	rig.Must(t, err)
	return service.Spec.ClusterIP
}

// awaitService waits until the node reaches the pod through its ClusterIP.
func (w *web) awaitService(t testing.TB) {
	t.Helper()
	rig.Eventually(t, patience, w.name+" answers through its Service", func(ctx context.Context) error {
		body, err := w.node.Get(ctx, "http://"+w.clusterIP+"/config/value")
		return expect(body, "config of "+w.name, err)
	})
}

// forgetUnansweredConnections removes the conntrack entries of attempts to reach the Service before kube-proxy had
// started. They last two minutes, and a new connection that happens to use one's source port skips DNAT and fails.
func (w *web) forgetUnansweredConnections(t testing.TB) {
	t.Helper()
	match := "--proto tcp --state SYN_SENT --orig-dst " + w.clusterIP
	// conntrack --delete fails if nothing matches, so the listing decides.
	w.node.Run(t, "sh", "-c", "conntrack --delete "+match+"; left=$(conntrack --dump "+match+`) && test -z "$left"`)
}

// get reads a file from the pod by its own address.
func (w *web) get(ctx context.Context, path string) (string, error) {
	ip, err := w.node.PodIP(metav1.NamespaceDefault, w.name)
	if err != nil {
		return "", err
	}
	return w.node.Get(ctx, "http://"+ip+path)
}

// serves checks that the pod has the ConfigMap and Secret it was created
// with, and a token that the API server knows as this pod's.
func (w *web) serves(ctx context.Context) error {
	for _, volume := range []string{"config", "secret"} {
		body, err := w.get(ctx, "/"+volume+"/value")
		if err := expect(body, volume+" of "+w.name, err); err != nil {
			return err
		}
	}
	token, err := w.get(ctx, "/token")
	if err != nil {
		return err
	}
	review, err := w.cluster.Client.AuthenticationV1().TokenReviews().Create(ctx,
		&authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return expect(strings.Join(review.Status.User.Extra["authentication.kubernetes.io/pod-name"], ","), w.name, nil)
}

// hasRules checks that kube-proxy sends the Service's address to an endpoint.
func (w *web) hasRules(ctx context.Context) error {
	rules, err := w.node.ProxyRules(ctx)
	if err != nil {
		return err
	}
	// Both modes name the Service beside each of its endpoints, iptables in a comment. In Kubernetes 1.37, nftables has
	// a Service's only endpoint in the Service's own chain.
	endpoint := regexp.MustCompile(`default/` + w.name + `( -> |/tcp/__|/tcp/ \{[^}]*dnat to )10\.244\.`)
	if !endpoint.MatchString(rules) || !w.namedIn(rules) {
		return fmt.Errorf("no rules for %s at %s in:\n%s", w.name, w.clusterIP, rules)
	}
	return nil
}

// isGone checks that kubelet has finished deleting the pod, and kube-proxy the Service.
func (w *web) isGone(ctx context.Context) error {
	if _, err := w.cluster.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(ctx, w.name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return errors.Join(errors.New("the pod still exists"), err)
	}
	rules, err := w.node.ProxyRules(ctx)
	if err == nil && w.namedIn(rules) {
		return fmt.Errorf("rules for %s remain", w.clusterIP)
	}
	return err
}

func (w *web) namedIn(rules string) bool {
	return regexp.MustCompile(regexp.QuoteMeta(w.clusterIP) + `\b`).MatchString(rules)
}

func expect(got, want string, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return err
}

func expectWithin(text, want string, err error) error {
	if err == nil && !strings.Contains(text, want) {
		return fmt.Errorf("no %q in:\n%s", want, text)
	}
	return err
}

func requireNoExits(t testing.TB, node *rig.Node) {
	t.Helper()
	for _, component := range []rig.Component{rig.Containerd, rig.Holdfast, rig.Kubelet, rig.KubeProxy} {
		if exits := node.Exits(component); exits != 0 {
			t.Fatalf("%s exited %d times", component, exits)
		}
	}
}
