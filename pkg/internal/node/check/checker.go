package check

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// runtimeWithin bounds all of one run's calls to the container runtime.
const runtimeWithin = 20 * time.Second

// Rehearser answers a request as it would be answered offline, with no side effects.
type Rehearser interface {
	Rehearse(ctx context.Context, who identity.Identity, pod types.UID, saved request.Saved) request.Rehearsal
}

// Identities is the part of identity.Registry that a check reads.
type Identities interface {
	Node() (identity.Identity, bool)
	Name(id string) string
	Counts(tokenHash string) bool
}

// Checker asks what the node's programs would ask after a reboot.
type Checker struct {
	Cache  *cache.Cache
	Tokens interface {
		Of(id string) []replay.TokenInfo
	}
	Identities Identities
	Starts     interface{ Starts() startup.Starts }
	Rehearser  Rehearser
	// Holds is nil if no update is ever held.
	Holds    Holds
	Leases   Leases
	NodeName func() string
	// Scope says which pods are pointed at PodAddress in place of the API server.
	Scope      podaccess.Scope
	PodAddress netip.AddrPort
	// Kubeconfig is the path of the node's own kubeconfig.
	Kubeconfig string
	// RuntimeEndpoint is empty for the runtime's usual socket.
	RuntimeEndpoint, KubeletRootDir string
	Ignore                          []Code
	// Mistakes returns what is wrong in the settings and the kubeconfigs. It may be nil.
	Mistakes func() []status.Mistake
}

// run is the state of one check.
type run struct {
	Checker
	Report
	entries []cache.Entry
	starts  startup.Starts
	// runtime is nil if no container runs, or once it has failed to answer.
	runtime *cri.Client
	// images holds the ID of each image that has been looked for.
	images map[string]string
	// heldDeletions has the deletionTimestamp of each pod that kubelet has not been told of.
	heldDeletions map[types.UID]time.Time
	// kubeletVerifiesImages reads kubelet's configuration when it is first called.
	kubeletVerifiesImages func() bool
}

func (c Checker) newRun(entries []cache.Entry) *run {
	return &run{
		Checker: c, Report: Report{Node: c.NodeName(), Problems: []Problem{}},
		entries: entries, starts: c.Starts.Starts(), images: map[string]string{},
		kubeletVerifiesImages: sync.OnceValue(func() bool { return verifiesImages(c.KubeletRootDir) }),
	}
}

// Run checks the node, given Holdfast's present status and the cache's entries. It needs no network.
func (c Checker) Run(ctx context.Context, s status.Status, entries []cache.Entry) Report {
	r := c.newRun(entries)
	if !s.Online {
		r.Outage = &Outage{Cause: s.Cause, Reason: s.Reason}
	}
	r.checkCache(s.Cache)
	if !s.Cache.Available && len(r.Problems) > 0 {
		// Every other finding would follow from this one, and name the wrong remedy.
		return r.Report
	}
	r.checkSettings()
	node, stored := r.checkKubelet()
	if stored {
		r.checkPods(ctx, node)
	}
	kubeProxy := r.checkKubeProxy()
	if stored {
		r.checkServices(node, kubeProxy, s.Site)
	}
	if s.Site != nil {
		r.checkSite(*s.Site)
	}
	r.checkHostPrograms(ctx)
	for _, conflict := range s.Conflicts {
		if conflict.Active {
			r.add(Warning, ListConflict, "client "+conflict.Client,
				"a list of "+conflict.Resource+" conflicts with its claim and is not stored",
				"set listConflict: keep-both for this client")
		}
	}
	for _, override := range s.Overrides {
		r.checkOverride(override)
	}
	for _, certificate := range s.Certificates {
		r.checkCertificate(certificate)
	}
	for _, plugin := range s.ExecPlugins {
		r.checkExecPlugin(plugin)
	}
	r.Ready = r.Count(Error) == 0
	return r.Report
}

// node returns the pods in kubelet's list that would start after a reboot. If that list is not stored, the result holds
// only the node's identity.
func (r *run) node() (workload.Node, bool) {
	nodes := slices.DeleteFunc(workload.Nodes(r.Cache), func(n workload.Node) bool {
		return n.Name != r.Node || n.Unreadable || n.View.Denied
	})
	if len(nodes) == 0 {
		who, _ := r.Identities.Node()
		return workload.Node{View: cache.Entry{Client: cache.Client{Identity: who.ID}.InBackground()}}, false
	}
	kubelets := slices.IndexFunc(nodes, func(n workload.Node) bool { return n.View.Client.Is(request.Kubelet) })
	node := nodes[max(0, kubelets)]
	r.showHeld(node.Pods)
	node.Pods = slices.DeleteFunc(node.Pods, func(pod *corev1.Pod) bool {
		phase := pod.Status.Phase
		return phase == corev1.PodSucceeded || phase == corev1.PodFailed || pod.DeletionTimestamp != nil
	})
	return node, true
}

// withRuntime connects r.runtime for as long as use runs, if the node has a container runtime.
func (r *run) withRuntime(ctx context.Context, node workload.Node, use func(context.Context)) {
	ctx, cancel := context.WithTimeout(ctx, runtimeWithin)
	defer cancel()
	if endpoint := cmp.Or(r.RuntimeEndpoint, cri.Endpoint(node.Pods)); endpoint != "" {
		r.runtime = cri.New(endpoint)
		defer r.runtime.Close()
	}
	use(ctx)
}

func (r *run) add(severity Severity, code Code, subject, message, remedy string) {
	problem := Problem{severity, code, subject, message, remedy}
	if !slices.Contains(r.Ignore, code) && !slices.Contains(r.Problems, problem) {
		r.Problems = append(r.Problems, problem)
	}
}

func (r *run) addForPod(severity Severity, code Code, pod *corev1.Pod, message, remedy string) {
	if !ignores(pod, code) {
		r.add(severity, code, subjectOf(pod), message, remedy)
	}
}

func ignores(pod *corev1.Pod, code Code) bool {
	codes := strings.Fields(strings.ReplaceAll(pod.Annotations[IgnoreAnnotation], ",", " "))
	return slices.Contains(codes, string(code))
}
