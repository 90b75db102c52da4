package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	siteNodes, podsPerNode = 32, 110
	// Each Service has one pod on each of so many nodes.
	replicas     = 8
	siteServices = siteNodes * podsPerNode / replicas
	// With churn, one pod of each node changes its readiness in each turn.
	siteTurn = 10 * time.Second
)

// siteRows are the figures of one phase, idle or with churn.
type siteRows struct{ cpu, traffic, disk, rss, anonymous row }

func siteRowsOf(phase string) siteRows {
	return siteRows{
		row{phase + ": CPU", "ms/s"}, row{phase + ": LAN traffic", "KB/s"}, row{phase + ": written to disk", "KB/s"},
		row{phase + ": RSS", "MB"}, row{phase + ": anonymous memory", "MB"},
	}
}

// siteNode is an offline Holdfast. With no peers it has no site, and is what the other is compared with.
type siteNode struct {
	*follower
	peers []*simulatedPeer
}

func (n *siteNode) column() string {
	if n.peers == nil {
		return n.name + " with no site"
	}
	return fmt.Sprintf("%s with %d peers", n.name, len(n.peers))
}

// fullSite measures what the largest site costs a node during an outage.
func fullSite(w *workload) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	w.accept = mediaTypes["protobuf"]
	if err := w.createSite(ctx); err != nil {
		return err
	}
	var nodes []*siteNode
	for _, b := range w.builds {
		for _, peers := range []int{0, siteNodes - 1} {
			subject, err := newSubject(w, b.name)
			if err != nil {
				return err
			}
			defer subject.close()
			n := &siteNode{follower: &follower{subject: subject, size: siteServices}}
			defer n.stopWatches()
			if err := n.join(ctx, peers); err != nil {
				return err
			}
			nodes = append(nodes, n)
		}
	}
	time.Sleep(startUpSettles)

	measured, idle, churn := results{}, siteRowsOf("Idle"), siteRowsOf("Churn")
	for turn := range 2 * w.rounds {
		log.Printf("site, turn %d", turn+1)
		rows, work := idle, func(*siteNode) error { return nil }
		if turn >= w.rounds {
			rows, work = churn, func(n *siteNode) error { return n.churn(ctx, turn-w.rounds) }
		}
		var group errgroup.Group
		figures := make([]map[row]float64, len(nodes))
		for i, n := range nodes {
			group.Go(func() (err error) {
				figures[i], err = n.measure(rows, work)
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		for i, n := range nodes {
			for at, value := range figures[i] {
				measured[cell{at, n.column()}] = append(measured[cell{at, n.column()}], value)
			}
		}
	}
	printSite(nodes, measured, idle, churn)
	return nil
}

func localPodName(pod int) string { return fmt.Sprintf("%s-%03d", localPod, pod) }

func readyPatch(pod int, ready bool) []byte {
	status := map[bool]corev1.ConditionStatus{true: corev1.ConditionTrue, false: corev1.ConditionFalse}[ready]
	return fmt.Appendf(nil, `{"status":{"podIP":%q,"conditions":[{"type":"Ready","status":%q}]}}`, podIP(0, pod), status)
}

// createSite makes the node's own pods, and the Services and EndpointSlices of all the site's.
func (w *workload) createSite(ctx context.Context) error {
	ns := namespaceOf(siteServices)
	if err := w.createNamespace(ctx, ns); err != nil {
		return err
	}
	endpoints := make([][]discoveryv1.Endpoint, siteServices)
	for i := range siteNodes * podsPerNode {
		node, pod := i%siteNodes, i/siteNodes
		name, uid := peerName(node), peerPodUID(node, pod)
		if node == 0 {
			created, err := w.createPod(ctx, ns, localPodName(pod))
			if err == nil {
				_, err = w.admin.CoreV1().Pods(ns).Patch(ctx, created.Name, types.StrategicMergePatchType, readyPatch(pod, true), metav1.PatchOptions{}, "status")
			}
			if err != nil {
				return err
			}
			name, uid = nodeName, created.UID
		}
		endpoints[i/replicas] = append(endpoints[i/replicas], discoveryv1.Endpoint{
			Addresses: []string{podIP(node, pod)}, NodeName: &name, Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Namespace: ns, Name: fmt.Sprintf("%s-%03d", name, pod), UID: uid},
		})
	}
	var group errgroup.Group
	group.SetLimit(32)
	for i := range endpoints {
		group.Go(func() error { return w.createService(ctx, ns, serviceName(i), endpoints[i]...) })
	}
	return group.Wait()
}

// join starts Holdfast and its peers, waits until they watch each other, and cuts the link.
func (n *siteNode) join(ctx context.Context, peers int) error {
	// The pods' addresses lead nowhere, so they are not to be probed.
	n.argv = append(n.argv, "--rewrites", "*,-reachable-endpoints")
	port, err := env.ReservePort()
	if err != nil {
		return err
	}
	n.ports = append(n.ports, port)
	for i := range peers {
		p, err := startPeer(ctx, n.w, i+1)
		if err != nil {
			return err
		}
		n.peers = append(n.peers, p)
		n.argv = append(n.argv, "--site-listen", port.Addr(), "--site-peer", p.listener.Addr().String())
	}
	if err := n.boot(ctx); err != nil {
		return err
	}
	for _, p := range n.peers {
		if err := env.Poll(time.Minute, func() error { return p.watch(port.Addr()) }); err != nil {
			return fmt.Errorf("a peer cannot watch Holdfast: %w", err)
		}
	}
	return errors.Join(n.cut(ctx), n.follow(ctx))
}

// churn changes one pod of each node, evenly over a turn, and waits for each change to reach the watch of slices. Each
// pod goes unready in one turn, and is ready again in the next.
func (n *siteNode) churn(ctx context.Context, turn int) error {
	pod, ready := turn/2%podsPerNode, turn%2 == 1
	var heard []int64
	for _, p := range n.peers {
		heard = append(heard, p.heard.Load())
	}
	tick := time.Tick(siteTurn / siteNodes)
	for node := range len(n.peers) + 1 {
		if node > 0 {
			<-tick
			n.peers[node-1].setReady(peerPodUID(node, pod), ready)
		} else if _, err := n.client.CoreV1().Pods(namespaceOf(n.size)).Patch(ctx, localPodName(pod),
			types.StrategicMergePatchType, readyPatch(pod, ready), metav1.PatchOptions{}, "status"); !apierrors.IsServiceUnavailable(err) {
			return errors.Join(errors.New("a status patch did not get a 503"), err)
		}
		if err := awaitObject(n.sliceWatch, func(slice *discoveryv1.EndpointSlice) bool {
			return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
				return e.Addresses[0] == podIP(node, pod) && *e.Conditions.Ready == ready
			})
		}); err != nil {
			return err
		}
	}
	for i, p := range n.peers {
		if p.heard.Load() == heard[i] {
			return fmt.Errorf("%s was not told of a change", peerName(i+1))
		}
	}
	return nil
}

func (n *siteNode) kilobytesOnLAN() (total float64) {
	for _, p := range n.peers {
		total += float64(p.traffic.Load()) / 1e3
	}
	return total
}

// measure runs work during one turn.
func (n *siteNode) measure(rows siteRows, work func(*siteNode) error) (map[row]float64, error) {
	began, cpu, traffic, written := time.Now(), n.cpu(), n.kilobytesOnLAN(), n.megabytesWritten()
	err := work(n)
	time.Sleep(siteTurn - time.Since(began))
	seconds := time.Since(began).Seconds()
	return map[row]float64{
		rows.cpu:     (n.cpu() - cpu).Seconds() * 1e3 / seconds,
		rows.traffic: (n.kilobytesOnLAN() - traffic) / seconds,
		rows.disk:    (n.megabytesWritten() - written) * 1e3 / seconds,
		rows.rss:     n.megabytes("VmRSS"), rows.anonymous: n.megabytes("RssAnon"),
	}, err
}

// printSite takes the nodes in pairs, the one with no site first.
func printSite(nodes []*siteNode, measured results, phases ...siteRows) {
	fmt.Print("\n| Offline |")
	for _, n := range nodes {
		fmt.Printf(" %s |", n.column())
	}
	fmt.Printf("\n|%s\n", strings.Repeat("---|", len(nodes)+1))
	for _, phase := range phases {
		for _, at := range []row{phase.cpu, phase.traffic, phase.disk, phase.rss, phase.anonymous} {
			fmt.Printf("| %s |", at.title)
			for pair := range slices.Chunk(nodes, 2) {
				alone, _ := measured.median(at, pair[0].column())
				member, _ := measured.median(at, pair[1].column())
				fmt.Printf(" %.1f %s | %.1f %s", alone, at.unit, member, at.unit)
				if alone > 0 {
					fmt.Printf(" (%.2f×)", member/alone)
				}
				fmt.Print(" |")
			}
			fmt.Println()
		}
	}
}
