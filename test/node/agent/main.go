// Command agent is a small network agent for the real-node tests. Like flannel, it knows nothing of Holdfast: with its
// in-cluster settings it reads its pod and the Nodes, annotates its Node, and only then gives the node a pod network.
// Its flags add the habits of other agents that keep them from starting offline.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"
)

const cniConfig = `{"cniVersion": "0.4.0", "name": "pods", "plugins": [
	{"type": "bridge", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q}}]}`

var (
	cniDir   = flag.String("cni-dir", "/cni", "where to write the CNI configuration")
	announce = flag.String("announce", "subnet", "what to annotate the Node with: its subnet, the time, or the boot")
	peers    = flag.String("peers", "", "a label selector with which to list and watch Nodes before it lists them all")
)

type agent struct {
	pods  *gentype.Client[*corev1.Pod]
	nodes *gentype.ClientWithList[*corev1.Node, *corev1.NodeList]
}

func main() {
	flag.Parse()
	a, err := newAgent()
	if err == nil {
		err = a.run(context.Background())
	}
	log.Fatal(err)
}

// newAgent makes its two clients by hand, since the full set takes a minute to compile.
func newAgent() (agent, error) {
	config, err := rest.InClusterConfig()
	if err != nil {
		return agent{}, err
	}
	config.UserAgent = "agent"
	scheme := runtime.NewScheme()
	config.APIPath, config.GroupVersion, config.NegotiatedSerializer = "/api", &corev1.SchemeGroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	client, err := rest.RESTClientFor(config)
	if err := errors.Join(err, corev1.AddToScheme(scheme)); err != nil {
		return agent{}, err
	}
	codec := runtime.NewParameterCodec(scheme)
	return agent{
		pods: gentype.NewClient("pods", client, codec, os.Getenv("POD_NAMESPACE"), func() *corev1.Pod { return &corev1.Pod{} }),
		nodes: gentype.NewClientWithList("nodes", client, codec, "",
			func() *corev1.Node { return &corev1.Node{} }, func() *corev1.NodeList { return &corev1.NodeList{} }),
	}, nil
}

func (a agent) run(ctx context.Context) error {
	starting, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	pod, err := a.pods.Get(starting, os.Getenv("POD_NAME"), metav1.GetOptions{})
	if err != nil {
		return err
	}
	if *peers != "" {
		selected, err := a.nodes.List(starting, metav1.ListOptions{LabelSelector: *peers})
		if err != nil {
			return err
		}
		changes, err := a.nodes.Watch(ctx, metav1.ListOptions{LabelSelector: *peers, ResourceVersion: selected.ResourceVersion})
		if err != nil {
			return err
		}
		defer changes.Stop()
	}
	nodes, err := a.nodes.List(starting, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	i := slices.IndexFunc(nodes.Items, func(n corev1.Node) bool { return n.Name == pod.Spec.NodeName && n.Spec.PodCIDR != "" })
	if i < 0 {
		return errors.New("this node has no pod subnet")
	}
	if err := a.setUp(starting, &nodes.Items[i]); err != nil {
		return err
	}
	a.follow(ctx, nodes.ResourceVersion)
	return nil
}

func (a agent) setUp(ctx context.Context, node *corev1.Node) error {
	boot, err := os.ReadFile("/boot_id")
	if err != nil {
		return err
	}
	value := map[string]string{"subnet": node.Spec.PodCIDR, "time": time.Now().String(), "boot": strings.TrimSpace(string(boot))}[*announce]
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"agent.holdfast.io/%s":%q}}}`, *announce, value)
	if _, err := a.nodes.Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return err
	}
	aside := filepath.Join(*cniDir, "pods.tmp")
	if err := os.WriteFile(aside, fmt.Appendf(nil, cniConfig, node.Spec.PodCIDR), 0o644); err != nil {
		return err
	}
	if err := os.Rename(aside, filepath.Join(*cniDir, "10-pods.conflist")); err != nil {
		return err
	}
	patch = fmt.Appendf(nil, `{"status":{"conditions":[{"type":"NetworkUnavailable","status":"False","lastHeartbeatTime":%q}]}}`, time.Now().Format(time.RFC3339))
	if _, err := a.nodes.Patch(ctx, node.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status"); err != nil {
		log.Print("cannot report that the network is up: ", err)
	}
	return nil
}

// follow watches the Nodes, as an agent does for their routes. It lists no more, and so starts from the present after a gap.
func (a agent) follow(ctx context.Context, version string) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		changes, err := a.nodes.Watch(ctx, metav1.ListOptions{ResourceVersion: version})
		if err != nil {
			log.Print(err)
			continue
		}
		for event := range changes.ResultChan() {
			if node, ok := event.Object.(*corev1.Node); ok {
				version = node.ResourceVersion
			} else if event.Type == watch.Error {
				version = ""
			}
		}
	}
}
