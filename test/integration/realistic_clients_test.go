//go:build faults

package integration

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/holdfast-edge/holdfast/test/env"
)

// nodeClients are kubelet, kube-proxy, DNS and a network agent, from one boot to the next. They outlive Holdfast.
type nodeClients struct {
	ctx         context.Context
	stop        context.CancelFunc
	running     sync.WaitGroup
	httpClients []*http.Client

	namespace string
	kubelet   nodeProgram
	podList   *nodeReflector
	// permanent are the reflectors that run whatever pods there are.
	permanent []*nodeReflector

	mu   sync.Mutex
	pods map[string]*givenPod
}

// nodeProgram is one program's connection to Holdfast.
type nodeProgram struct {
	kubernetes.Interface
	name string
	// streamsLists is client-go's default from 1.35. Older programs list, and then watch.
	streamsLists bool
}

// givenPod is a pod that kubelet knows, with the watches of what it mounts.
type givenPod struct {
	since             time.Time
	secret, configMap *nodeReflector
	stop              context.CancelFunc
}

// startClients starts the four programs with nothing in memory, as a boot does. It does not wait for them.
func (n *realisticNode) startClients() {
	n.t.Helper()
	c := &nodeClients{namespace: n.ns, pods: map[string]*givenPod{}}
	c.ctx, c.stop = context.WithCancel(n.t.Context())
	n.clients = c
	c.kubelet = n.connect("kubelet", n.nodeCert)
	kubeProxy, dns := n.connect("kube-proxy", n.tokens["kube-proxy"]), n.connect("coredns", n.tokens["coredns"])
	agent := n.connect("network-agent", n.tokens["network-agent"])
	agent.streamsLists = true

	all, ownNode := metav1.ListOptions{}, metav1.ListOptions{FieldSelector: "metadata.name=" + n.ns}
	proxied := metav1.ListOptions{LabelSelector: "!service.kubernetes.io/headless,!service.kubernetes.io/service-proxy-name"}
	c.podList = c.kubelet.reflector("pods", "", metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.ns})
	c.podList.changed = c.syncPods
	c.permanent = []*nodeReflector{
		c.podList, c.kubelet.reflector("services", "", all), c.kubelet.reflector("nodes", "", ownNode),
		kubeProxy.reflector("services", "", proxied), kubeProxy.reflector("endpointslices", "", proxied), kubeProxy.reflector("nodes", "", ownNode),
		dns.reflector("services", "", all), dns.reflector("endpointslices", "", all), dns.reflector("namespaces", "", all),
		agent.reflector("nodes", "", all), agent.reflector("namespaces", "", all),
	}
	c.run(c.ctx, c.permanent...)
}

func (n *realisticNode) connect(name string, credential env.Credential) nodeProgram {
	n.t.Helper()
	config := n.holdfast.Config(credential)
	config.UserAgent, config.ContentType = name+"/v1.34.3", asProtobuf
	httpClient, err := rest.HTTPClientFor(config)
	check(n.t, err)
	n.clients.httpClients = append(n.clients.httpClients, httpClient)
	api, err := kubernetes.NewForConfigAndClient(config, httpClient)
	check(n.t, err)
	return nodeProgram{Interface: api, name: name}
}

var watchedTypes = map[string]runtime.Object{
	"pods": &corev1.Pod{}, "secrets": &corev1.Secret{}, "configmaps": &corev1.ConfigMap{}, "nodes": &corev1.Node{},
	"services": &corev1.Service{}, "endpointslices": &discoveryv1.EndpointSlice{}, "namespaces": &corev1.Namespace{},
}

func (p nodeProgram) reflector(resource, namespace string, selectors metav1.ListOptions) *nodeReflector {
	group := p.CoreV1().RESTClient()
	if resource == "endpointslices" {
		group = p.DiscoveryV1().RESTClient()
	}
	source := cache.NewFilteredListWatchFromClient(group, resource, namespace, func(options *metav1.ListOptions) {
		options.FieldSelector, options.LabelSelector = selectors.FieldSelector, selectors.LabelSelector
	})
	name := fmt.Sprintf("%s's %s (%s)", p.name, resource, selectors.FieldSelector)
	return newNodeReflector(name, resource, source, p.streamsLists)
}

func (c *nodeClients) run(ctx context.Context, reflectors ...*nodeReflector) {
	for _, r := range reflectors {
		c.running.Go(func() { r.RunWithContext(ctx) })
	}
}

// syncPods watches, as kubelet does, the Secret and the ConfigMap of each pod for as long as it has that pod.
func (c *nodeClients) syncPods() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, pod := range c.pods {
		if !c.podList.has(c.namespace, name) {
			pod.stop()
			delete(c.pods, name)
		}
	}
	for _, key := range c.podList.ListKeys() {
		if _, name, _ := cache.SplitMetaNamespaceKey(key); c.pods[name] == nil {
			ctx, stop := context.WithCancel(c.ctx)
			one := metav1.ListOptions{FieldSelector: "metadata.name=" + name}
			pod := &givenPod{time.Now(), c.kubelet.reflector("secrets", c.namespace, one), c.kubelet.reflector("configmaps", c.namespace, one), stop}
			c.pods[name] = pod
			c.run(ctx, pod.secret, pod.configMap)
		}
	}
}

func (c *nodeClients) reflectors() []*nodeReflector {
	c.mu.Lock()
	defer c.mu.Unlock()
	all := slices.Clone(c.permanent)
	for _, pod := range c.pods {
		all = append(all, pod.secret, pod.configMap)
	}
	return all
}

// stopClients ends the programs, if they run, and closes their connections.
func (n *realisticNode) stopClients() {
	if c := n.clients; c != nil {
		c.stop()
		c.running.Wait()
		for _, httpClient := range c.httpClients {
			utilnet.CloseIdleConnectionsFor(httpClient.Transport)
		}
		n.clients = nil
	}
}

// awaitClients waits until every client has its list and an open watch, be it from upstream or from the cache.
func (n *realisticNode) awaitClients() {
	n.t.Helper()
	eventually(n.t, n.clients.areWatching)
}

func (c *nodeClients) areWatching() error {
	// The pod list comes first, since it decides which other reflectors there are.
	if err := c.podList.isWatching(); err != nil {
		return err
	}
	return areWatching(c.reflectors())
}

func areWatching(reflectors []*nodeReflector) error {
	for _, r := range reflectors {
		if err := r.isWatching(); err != nil {
			return err
		}
	}
	return nil
}

// givenObject is a pod, a Secret or a ConfigMap.
type givenObject struct{ resource, name string }

// givenBefore returns what kubelet has for its pods, and was first sent before that time.
func (c *nodeClients) givenBefore(limit time.Time) (objects []givenObject) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, pod := range c.pods {
		if pod.since.Before(limit) {
			objects = append(objects, givenObject{"pods", name})
		}
		for _, r := range []*nodeReflector{pod.secret, pod.configMap} {
			if r.wasListedBefore(limit) && r.has(c.namespace, name) {
				objects = append(objects, givenObject{r.resource, name})
			}
		}
	}
	return objects
}

// kubeletPods returns the names of the pods that kubelet has now, in order.
func (n *realisticNode) kubeletPods() []string {
	n.clients.mu.Lock()
	defer n.clients.mu.Unlock()
	return slices.Sorted(maps.Keys(n.clients.pods))
}
