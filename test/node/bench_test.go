//go:build node

package node_test

import (
	"context"
	"crypto/rand"
	"flag"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

var idleFor = flag.Duration("idle", 10*time.Minute, "how long BenchmarkNode watches an idle node; ten minutes hold one of each periodic write")

func counter(b *testing.B, node *rig.Node, script string) float64 {
	b.Helper()
	value, err := strconv.ParseFloat(strings.TrimSpace(node.Run(b, "sh", "-c", script)), 64)
	rig.Must(b, err)
	return value
}

const (
	linkBytes = `awk '$1 == "eth0:" {print $2 + $10}' /proc/net/dev`
	memoryKB  = `awk '$1 == "%s:" {print $2}' /proc/$(pidof holdfast)/status`
)

// bytesWritten does not use /proc/PID/io, which charges a 4 KB write with its whole folio of up to 2 MB.
func bytesWritten(b *testing.B, node *rig.Node) float64 {
	b.Helper()
	value, err := node.HoldfastMetric(b.Context(), "holdfast_cache_written_bytes_total")
	rig.Must(b, err)
	return value
}

// BenchmarkNode prints what restarts cost a real node's link, and what idling costs its flash.
func BenchmarkNode(b *testing.B) {
	cluster := rig.Start(b, rig.Options{})
	// Without it kubelet repeats a warning Event for each pod every minute, and the node is not idle.
	const dns = "clusterDNS: [10.96.0.10]\n"
	nodes := []*rig.Node{
		cluster.AddNode(b, "default", rig.NodeOptions{Holdfast: true, KubeletConfig: dns}),
		cluster.AddNode(b, "resuming", rig.NodeOptions{Holdfast: true, KubeletConfig: dns, HoldfastArgs: []string{"--resume-lists"}}),
	}
	for _, node := range nodes {
		createWeb(b, cluster, node, "web").awaitService(b)
	}
	// What a restart costs with nothing large to list is the restarted program's own business.
	printRestarts(b, "without the list", nodes)
	addMegabyteOfServices(b, cluster)
	printRestarts(b, "with the list", nodes)
	before := bytesWritten(b, nodes[0])
	time.Sleep(*idleFor)
	b.ReportMetric((bytesWritten(b, nodes[0])-before)/1e6*float64(24*time.Hour)/float64(*idleFor), "MB-written/day")
	b.ReportMetric(counter(b, nodes[0], fmt.Sprintf(memoryKB, "VmRSS"))*1024/1e6, "MB-resident")
	b.ReportMetric(counter(b, nodes[0], fmt.Sprintf(memoryKB, "RssAnon"))*1024/1e6, "MB-anonymous")
}

func printRestarts(b *testing.B, title string, nodes []*rig.Node) {
	// Each restart gets the same time, so that both nodes' heartbeats weigh the same.
	const window = 30 * time.Second
	time.Sleep(window / 2)
	fmt.Printf("| KB over the link in 30 s, %s | default | --resume-lists |\n", title)
	for _, component := range []rig.Component{"", rig.Kubelet, rig.KubeProxy, rig.Holdfast} {
		var before []float64
		for _, node := range nodes {
			if before = append(before, counter(b, node, linkBytes)); component != "" {
				node.Signal(b, component, "TERM")
			}
		}
		time.Sleep(window)
		fmt.Printf("| restart of %q | %.0f | %.0f |\n", component,
			(counter(b, nodes[0], linkBytes)-before[0])/1e3, (counter(b, nodes[1], linkBytes)-before[1])/1e3)
	}
}

func addMegabyteOfServices(b *testing.B, cluster *rig.Cluster) {
	for i := range 50 {
		var note strings.Builder
		for note.Len() < 20_000 {
			note.WriteString(rand.Text())
		}
		_, err := cluster.Client.CoreV1().Services(metav1.NamespaceDefault).Create(context.Background(), &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("filler-", i), Annotations: map[string]string{"note": note.String()}},
			Spec:       corev1.ServiceSpec{Ports: []corev1.ServicePort{{Port: 80}}},
		}, metav1.CreateOptions{})
		rig.Must(b, err)
	}
}
