package endpoints

import (
	"fmt"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

const (
	local  = "a here 10.0.0.1"
	remote = "b there 10.0.1.1"
	// noticedIn is the longest that a dead node's endpoints may stay.
	noticedIn = 8 * time.Second
)

func unreadyPod() *corev1.Pod {
	pod := readyPod("a", "10.0.0.1")
	pod.Status.Conditions = nil
	return pod
}

func TestEndpointsThatStopAnsweringAreLeftOutUntilTheyAnswer(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish(local, remote, "c there 10.0.1.2")
		n.network.drop("10.0.1.1")
		time.Sleep(time.Minute)
		if dialed := n.network.takeDialed(); dialed != nil {
			t.Fatalf("online, it has probed %q", dialed)
		}
		n.cut()
		time.Sleep(noticedIn)
		n.wantReady("a@10.0.0.1", "c@10.0.1.2")
		n.network.refuse("10.0.1.2")
		time.Sleep(noticedIn)
		n.wantReady("a@10.0.0.1")

		n.SetOnline(true)
		n.publish(local, remote+" down", "c there 10.0.1.2 down")
		time.Sleep(5 * time.Second)
		n.wantReady("a@10.0.0.1")
		n.cut()
		time.Sleep(time.Hour)
		n.wantReady("a@10.0.0.1")

		n.network.mend()
		time.Sleep(maxWait*probePeriod + time.Second)
		n.wantReady("a@10.0.0.1", "b@10.0.1.1", "c@10.0.1.2")

		n.network.drop("10.0.1.1")
		time.Sleep(noticedIn)
		n.publish(local, remote)
		n.SetOnline(true)
		n.wantReady("a@10.0.0.1")
		time.Sleep(graceFor + 2*time.Second)
		n.wantReady("a@10.0.0.1", "b@10.0.1.1")
	})
}

func TestProbesFollowWhatChangesAfterAQuietSpell(t *testing.T) {
	for name, c := range map[string]struct{ before, change func(*testNode) }{
		"a slice gains the endpoint": {
			func(n *testNode) { n.publish(local) },
			func(n *testNode) { n.publish(local, remote) },
		},
		"its Service stops publishing unready addresses": {
			func(n *testNode) { n.setService("publishNotReadyAddresses: true"); n.publish(local, remote) },
			func(n *testNode) { n.setService("") },
		},
		"its Service gains a local pod": {
			func(n *testNode) { n.setService(""); n.publish(remote) },
			func(n *testNode) { n.setPods(unreadyPod()) },
		},
		"its node leaves the site": {
			func(n *testNode) { n.SetPeers([]string{"there"}); n.publish(local, remote) },
			func(n *testNode) { n.SetPeers(nil) },
		},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *testNode) {
				c.before(n)
				n.cut()
				time.Sleep(time.Minute)
				if dialed := n.network.takeDialed(); dialed != nil {
					t.Fatalf("before the change, it has probed %q", dialed)
				}
				c.change(n)
				time.Sleep(2 * probePeriod)
				if dialed := n.network.takeDialed(); !slices.Contains(dialed, "10.0.1.1:80") {
					t.Fatalf("after the change, it has probed %q", dialed)
				}
			})
		})
	}
}

func TestOneLostProbeLeavesNothingOut(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.publish(local, remote)
		n.cut()
		time.Sleep(time.Second)
		for range 5 {
			n.network.refuse("10.0.1.1")
			time.Sleep(probePeriod)
			n.wantReady("a@10.0.0.1", "b@10.0.1.1")
			n.network.mend()
			time.Sleep(probePeriod)
		}
	})
}

func TestAServiceIsNeverEmptied(t *testing.T) {
	for name, upstream := range map[string][]*discoveryv1.EndpointSlice{
		"one slice":  {webSlice("web-1", local, remote, "c yonder 10.0.2.1")},
		"two slices": {webSlice("web-1", local), webSlice("web-2", remote, "c yonder 10.0.2.1")},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *testNode) {
				n.publishSlices(upstream...)
				n.network.drop("10.0.1.1", "10.0.2.1")
				n.cut()
				time.Sleep(noticedIn)
				n.wantReady("a@10.0.0.1")
				n.learn(unreadyPod(), false)
				n.wantReady("b@10.0.1.1", "c@10.0.2.1")
				n.learn(readyPod("a", "10.0.0.1"), false)
				n.wantReady("a@10.0.0.1")
			})
		})
	}
}

func TestEndpointsThatAreNeverLeftOut(t *testing.T) {
	for name, change := range map[string]func(n *testNode, remote *discoveryv1.EndpointSlice){
		"headless by its label":    func(_ *testNode, s *discoveryv1.EndpointSlice) { s.Labels[corev1.IsHeadlessService] = "" },
		"headless by its Service":  func(n *testNode, _ *discoveryv1.EndpointSlice) { n.setService("clusterIP: None") },
		"publishNotReadyAddresses": func(n *testNode, _ *discoveryv1.EndpointSlice) { n.setService("publishNotReadyAddresses: true") },
		"the only one with a port": func(_ *testNode, s *discoveryv1.EndpointSlice) { s.Ports[0].Name = new("other") },
		"a peer's":                 func(n *testNode, _ *discoveryv1.EndpointSlice) { n.Heard("there", reportOf(false, "b@10.0.1.1")) },
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *testNode) {
				// The pod is in an ordinary Service too, for which it is probed.
				slice, ordinary := webSlice("web-2", remote), webSlice("ordinary", local, remote)
				ordinary.Labels[discoveryv1.LabelServiceName] = "ordinary"
				change(n, slice)
				n.publishSlices(webSlice("web-1", local), slice, ordinary)
				n.slices, n.legacy.Subsets = n.slices[:2], n.legacy.Subsets[:2]
				n.network.drop("10.0.1.1")
				n.cut()
				time.Sleep(time.Minute)
				n.wantReady("a@10.0.0.1", "b@10.0.1.1")
			})
		})
	}
}

func TestAnEndpointAnswersOnAnyOfItsPorts(t *testing.T) {
	withNode(t, func(n *testNode) {
		slice := webSlice("web-1", local, remote, "c there 10.0.1.2")
		slice.Ports = append(slice.Ports, discoveryv1.EndpointPort{Name: new("metrics"), Port: new(int32(9000))})
		n.publishSlices(slice)
		n.network.drop("10.0.1.1:80")
		n.network.refuse("10.0.1.2:80")
		n.cut()
		for range 20 {
			time.Sleep(time.Second)
			n.wantReady("a@10.0.0.1", "b@10.0.1.1", "c@10.0.1.2")
		}
	})
}

func TestARefusalShowsThatAUDPEndpointIsThere(t *testing.T) {
	withNode(t, func(n *testNode) {
		slice := webSlice("web-1", local, remote)
		slice.Ports[0].Protocol = new(corev1.ProtocolUDP)
		n.publishSlices(slice)
		n.network.refuse("10.0.1.1")
		n.cut()
		time.Sleep(time.Minute)
		n.wantReady("a@10.0.0.1", "b@10.0.1.1")
		n.network.drop("10.0.1.1")
		time.Sleep(noticedIn)
		n.wantReady("a@10.0.0.1")
	})
}

func TestTheNodeNextDoorIsWatchedAmongAThousandThatAreAway(t *testing.T) {
	withNode(t, func(n *testNode) {
		n.setPods(readyPod("a", "10.0.0.1"))
		n.setService("")
		endpoints, nextDoor := []string{local}, []string{}
		for i := range 60 {
			nextDoor = append(nextDoor, fmt.Sprint("10.0.1.", i))
			endpoints = append(endpoints, fmt.Sprintf("b%d there %s", i, nextDoor[i]))
		}
		all := []*discoveryv1.EndpointSlice{webSlice("web-1", endpoints...)}
		for i := range 500 {
			first, second := fmt.Sprintf("10.1.%d.%d", i/250, i%250), fmt.Sprintf("10.2.%d.%d", i/250, i%250)
			away := webSlice(fmt.Sprint("shop-", i), fmt.Sprintf("x%d x%[1]d %s", i, first), fmt.Sprintf("y%d y%[1]d %s", i, second))
			away.Labels[discoveryv1.LabelServiceName] = away.Name
			all = append(all, away)
			n.network.drop(first, second)
		}
		n.publishSlices(all...)
		n.slices, n.legacy.Subsets = n.slices[:1], n.legacy.Subsets[:1]
		n.cut()
		time.Sleep(3 * time.Second)
		dialed := n.network.takeDialed()
		if len(dialed) > 2*nodesPerRound*probesPerNode || !slices.ContainsFunc(nextDoor, func(ip string) bool { return slices.Contains(dialed, ip+":80") }) {
			t.Fatalf("the first round probed %q", dialed)
		}
		n.network.drop(nextDoor...)
		time.Sleep(noticedIn)
		n.wantReady("a@10.0.0.1")

		time.Sleep(time.Minute)
		if n.stop(); len(n.due) > 0 {
			t.Fatalf("the nodes that are away had open watches corrected %d times", len(n.due))
		}
	})
}
