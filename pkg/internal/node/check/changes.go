package check

import (
	"hash/maphash"
	"slices"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// decisive are the resources of which a change to an object can doom the node. Of others it mostly matters that they
// are stored, and some of those, such as EndpointSlices and Leases, change all the time.
var decisive = []string{
	"pods", "nodes", "csinodes", "csidrivers", "volumeattachments", "persistentvolumeclaims", "persistentvolumes",
}

var seed = maphash.MakeSeed()

// Fingerprint differs from an earlier one of this process when the node may have become doomed, or been cured. Unlike
// Run it reads only memory and the kubeconfigs. So it does not see the container runtime, kubelet's files, or the
// passing of time.
func (c Checker) Fingerprint(s status.Status, entries []cache.Entry) uint64 {
	// A sum does not depend on the order of its terms.
	sum := hashOf(s.Cache.Problem, s.HeldPods) + fingerprintOfEntries(entries)
	for _, conflict := range s.Conflicts {
		sum += hashOf(conflict.Client+conflict.Resource, conflict.Active)
	}
	for _, override := range s.Overrides {
		sum += hashOf(override.ConfigMap, len(override.Keys))
	}
	for _, certificate := range s.Certificates {
		sum += hashOf(certificate.Kubeconfig, certificate.NotAfter.Unix())
	}
	for _, plugin := range s.ExecPlugins {
		sum += hashOf(plugin.Kubeconfig, plugin)
	}
	if s.LocalLeases != nil {
		sum += hashOf(s.LocalLeases.Eligible, s.LocalLeases.Ineligible)
	}
	if s.Site != nil {
		sum += hashOf(s.Site.Label, s.Site.LabelProblem != nil)
		for _, peer := range s.Site.Peers {
			sum += hashOf(peer.Address, peer.State)
		}
	}
	for _, mistake := range c.mistakes() {
		sum += hashOf(Config, mistake)
	}
	node, _ := c.Identities.Node()
	for _, token := range c.Tokens.Of(node.ID) {
		sum += hashOf(token.Key.PodUID, c.Identities.Counts(token.Hash))
	}
	starts := c.Starts.Starts()
	for pod, record := range starts.Pods {
		sum += hashOf(pod, len(record.Requests)) + hashOf(pod, record.LastStart.Unix()) +
			hashOf(pod, [...]bool{record.Starting, record.Truncated, record.ViaPodAccess, record.Witnessed})
	}
	return sum
}

func fingerprintOfEntries(entries []cache.Entry) (sum uint64) {
	for _, e := range entries {
		resource := e.Key.Query.Resource
		if e.Unread || resource.IsEvents() {
			continue
		}
		sum += hashOf(e.Key, [...]bool{e.Stored, e.Denied, e.LacksRoom(), e.Single && e.Count > 0})
		if e.Client.IsNodeIdentity && slices.Contains(decisive, resource.Plural) {
			sum += hashOf(e.Key, e.Changed)
		}
	}
	return sum
}

func hashOf[K, V comparable](key K, value V) uint64 {
	return maphash.Comparable(seed, struct {
		key   K
		value V
	}{key, value})
}
