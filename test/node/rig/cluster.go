//go:build linux

package rig

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Files of the control plane.
const (
	AdminKubeconfig = "/etc/kubernetes/admin.conf"

	pkiDir = "/etc/kubernetes/pki/"
	caFile = pkiDir + "ca.crt"
	// startFile holds back the API server's clients until it is ready for them.
	startFile = "/var/lib/apiserver-ready"
)

// Options adjust the control plane. Arguments come after the rig's own, and so win.
type Options struct {
	APIServerArgs         []string
	ControllerManagerArgs []string
	SchedulerArgs         []string
	// KubeProxyAddon, if set, has kubeadm install its kube-proxy DaemonSet in
	// that mode. It runs on nodes with NodeOptions.KubeProxyDaemonSet.
	KubeProxyAddon ProxyMode
	// IPv6 gives hosts, pods and Services addresses of that family alone.
	IPv6 bool
}

// Cluster is a control plane on a host of its own.
type Cluster struct {
	*Host
	// Client acts as the cluster's administrator, and is never cut off.
	Client kubernetes.Interface
	// Router joins the nodes' LAN to the control plane.
	Router *Host

	faults         *faults
	plan           addressPlan
	ca             *keyPair
	admin          []byte
	kubeProxyImage string
	nodes          atomic.Int32
}

// Start boots a control plane that lasts until the test ends.
func Start(t testing.TB, options Options) *Cluster {
	t.Helper()
	plan := ipv4
	if options.IPv6 {
		plan = ipv6
	}
	c := &Cluster{
		Host: newHost(t, "cloud", plan.cloudIP(), string(Etcd), string(APIServer), string(ControllerManager), string(Scheduler), "kubectl", "kubeadm"),
		ca:   newCA(t), plan: plan, faults: newFaults(),
	}
	c.writeCredentials(t)
	c.addServices(options)
	c.startRouter(t)
	c.boot(t, func() { c.wire(t) })

	config, err := clientcmd.RESTConfigFromKubeConfig(c.admin)
	Must(t, err)
	config.Dial, config.QPS = c.Dial, -1
	c.Client, err = kubernetes.NewForConfig(config)
	Must(t, err)
	Eventually(t, patience, "the API server is ready", func(ctx context.Context) error {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error()
	})
	c.WriteFile(t, startFile, nil)
	c.approveNodeCertificates(t)
	if options.KubeProxyAddon != "" {
		c.installKubeProxy(t, options.KubeProxyAddon)
	}
	Eventually(t, patience, "the controllers run", func(ctx context.Context) error {
		_, err := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	})
	return c
}

// Kubectl runs kubectl as the cluster's administrator, and returns its standard output.
func (c *Cluster) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return c.Run(t, append([]string{"kubectl", "--kubeconfig", AdminKubeconfig}, args...)...)
}

// Apply is `kubectl apply` of YAML or JSON manifests.
func (c *Cluster) Apply(t testing.TB, manifests string) {
	t.Helper()
	_, err := c.Try(t.Context(), strings.NewReader(manifests), "kubectl", "--kubeconfig", AdminKubeconfig, "apply", "--server-side", "--validate=false", "-f", "-")
	Must(t, err)
}

func (c *Cluster) writeCredentials(t testing.TB) {
	t.Helper()
	admin := c.ca.issue(t, "admin", "system:masters")
	c.admin = c.Kubeconfig(t, clientcmdapi.AuthInfo{ClientCertificateData: admin.certPEM, ClientKeyData: admin.keyPEM})
	c.WriteFile(t, AdminKubeconfig, c.admin)
	for name, pair := range map[string]*keyPair{
		"ca":                       c.ca,
		"sa":                       newCA(t),
		"apiserver":                c.ca.issue(t, "kube-apiserver", "rig", c.IP, c.plan.kubernetesService, "kubernetes.default.svc"),
		"apiserver-kubelet-client": admin,
	} {
		c.WriteFile(t, pkiDir+name+".crt", pair.certPEM)
		c.WriteFile(t, pkiDir+name+".key", pair.keyPEM)
	}
}

func (c *Cluster) addServices(options Options) {
	// The host's disk is shared and may be slow; etcd's durability is not under test.
	c.addService(Etcd, "etcd --data-dir=/var/lib/etcd --unsafe-no-fsync --log-level=warn", nil)
	c.addService(APIServer, `kube-apiserver --etcd-servers=http://127.0.0.1:2379
		--advertise-address=`+c.IP+` --service-cluster-ip-range=`+c.plan.serviceCIDR+`
		--authorization-mode=Node,RBAC --enable-admission-plugins=NodeRestriction
		--enable-bootstrap-token-auth --allow-privileged --client-ca-file=`+caFile+`
		--tls-cert-file=`+pkiDir+`apiserver.crt --tls-private-key-file=`+pkiDir+`apiserver.key
		--kubelet-preferred-address-types=InternalIP
		--kubelet-client-certificate=`+pkiDir+`apiserver-kubelet-client.crt
		--kubelet-client-key=`+pkiDir+`apiserver-kubelet-client.key
		--service-account-issuer=https://kubernetes.default.svc
		--service-account-key-file=`+pkiDir+`sa.key --service-account-signing-key-file=`+pkiDir+`sa.key`,
		options.APIServerArgs)

	const client = " --kubeconfig=" + AdminKubeconfig + " --leader-elect=false --secure-port=0"
	// By default, eviction slows or stops when most of a small cluster is unreachable.
	c.addService(ControllerManager, "kube-controller-manager"+client+`
		--root-ca-file=`+caFile+` --service-account-private-key-file=`+pkiDir+`sa.key
		--cluster-signing-cert-file=`+caFile+` --cluster-signing-key-file=`+pkiDir+`ca.key
		--unhealthy-zone-threshold=0.99 --node-eviction-rate=1 --kube-api-qps=200 --kube-api-burst=400`,
		options.ControllerManagerArgs, startFile)
	c.addService(Scheduler, "kube-scheduler"+client, options.SchedulerArgs, startFile)
}
