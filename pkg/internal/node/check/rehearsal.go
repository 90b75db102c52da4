package check

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/addon"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

// maxFailures bounds the problems that are reported for one client under one code.
const maxFailures = 3

// failure is a request of a start that would not get its answer offline.
type failure struct {
	code            Code
	message, remedy string
}

// checkStart makes the requests of the pod's last start again, as if offline. What fails is an error for a pod that
// others depend on, and a warning for any other.
func (p podCheck) checkStart(ctx context.Context) {
	role, severity := addon.RoleOf(p.pod), Warning
	subject := "it"
	if role != "" {
		subject = "this " + string(role)
	}
	if role.IsCritical() {
		severity = Error
	}
	if found := p.findBypass(); found.message != "" {
		p.addForPod(severity, AddonDirect, p.pod, subject+" "+found.message, found.remedy)
	}
	record := p.starts.Pods[p.pod.UID]
	requests := record.Current(p.pod)
	if len(requests) > 0 && p.hasOnlyRejectedTokens() {
		p.addForPod(severity, PodToken, p.pod,
			"its stored token has expired or been rejected, so it would be refused offline", restartPod)
	}
	if role != addon.NetworkAgent && role != addon.StorageDriver {
		// Only these two roles take part in starting other pods. No pod's start waits for another client's write to it.
		requests = slices.DeleteFunc(requests, func(q startup.Request) bool { return q.Effect == startup.ChangeForPods })
	}
	for _, f := range p.rehearseAll(ctx, p.pod.UID, requests, record.Truncated) {
		level := severity
		// A pod that loses its Lease has still started.
		if f.code == Lease {
			level = Warning
		}
		p.addForPod(level, f.code, p.pod, subject+" "+f.message, f.remedy)
	}
}

// hasOnlyRejectedTokens is false if the pod has no stored token at all, which checkToken reports.
func (p podCheck) hasOnlyRejectedTokens() bool {
	own := slices.DeleteFunc(slices.Clone(p.tokens), func(t replay.TokenInfo) bool {
		return t.Key.PodUID != string(p.pod.UID) || len(t.Key.Audiences) > 0
	})
	return len(own) > 0 && !slices.ContainsFunc(own, func(t replay.TokenInfo) bool { return p.Identities.Counts(t.Hash) })
}

func (r *run) checkHostPrograms(ctx context.Context) {
	hosts := r.starts.Hosts
	slices.SortFunc(hosts, func(a, b startup.Record) int {
		x, y := a.Requests[0], b.Requests[0]
		return cmp.Or(cmp.Compare(x.UserAgent, y.UserAgent), cmp.Compare(x.User, y.User))
	})
	for _, record := range hosts {
		first := record.Requests[0]
		for _, f := range r.rehearseAll(ctx, "", record.Requests, record.Truncated) {
			r.add(Warning, f.code, fmt.Sprintf("client %s (%s)", first.UserAgent, first.User), "it "+f.message, f.remedy)
		}
	}
}

func (r *run) rehearseAll(ctx context.Context, pod types.UID, requests []startup.Request, truncated bool) []failure {
	var failures []failure
	counts := map[Code]int{}
	// An informer's list and its watch fail together.
	failed := map[request.Query]bool{}
	for _, q := range requests {
		if hasOwnCheck(q) || q.Verb.IsRead() && failed[q.Query] || r.createsLocalLease(q, requests) {
			continue
		}
		f := r.rehearse(ctx, pod, q)
		if f.code == "" {
			continue
		}
		failed[q.Query] = true
		counts[f.code]++
		if counts[f.code] <= maxFailures {
			failures = append(failures, f)
		}
	}
	for code, count := range counts {
		if count > maxFailures {
			first := slices.IndexFunc(failures, func(f failure) bool { return f.code == code })
			failures[first].message += fmt.Sprintf(" (one of %d such requests)", count)
		}
	}
	if truncated {
		failures = append(failures, failure{StartRequest,
			"asks more at its start than can be rehearsed, and the rest may fail",
			fmt.Sprintf("try it in an outage drill, and then annotate its pod with %s: %s", IgnoreAnnotation, StartRequest)})
	}
	return failures
}

// hasOwnCheck picks the reads that checkKubelet and checkKubeProxy report on, as errors.
func hasOwnCheck(q startup.Request) bool {
	return q.ByNodeProgram() &&
		slices.Contains([]string{"pods", "nodes", "services", "endpointslices"}, q.Query.Resource.Plural)
}

// rehearse returns the zero failure for a request that would be answered well enough.
func (r *run) rehearse(ctx context.Context, pod types.UID, q startup.Request) failure {
	const tolerated = "if it carries on when the write fails, annotate its pod with " +
		IgnoreAnnotation + ": " + string(StartWrite)
	switch q.Effect {
	case startup.Renewal:
		return r.checkRenewal(q)
	case startup.Change:
		return failure{StartWrite,
			fmt.Sprintf("made a real write at its last start (%s), which would fail offline", q),
			"if only a first start writes, " + restartAddons + "; " + tolerated}
	case startup.ChangeAtBoot:
		return failure{StartWrite,
			fmt.Sprintf("writes the boot ID at its start (%s), which is a real write after every reboot", q),
			"turn that write off; " + tolerated}
	case startup.ChangeForPods:
		return failure{StartWrite,
			fmt.Sprintf("makes a real write as other pods start (%s), which would fail offline", q),
			"turn that write off; " + tolerated}
	}
	answer := r.ask(ctx, pod, q)
	// A client that started in spite of a 403 will do so again. A 404 is most often for an object that the client found
	// in a list, and that it will not ask for once the list no longer has it.
	if answer.Code < http.StatusBadRequest || answer.Code == q.Code || answer.Code == http.StatusNotFound {
		return failure{}
	}
	message := fmt.Sprintf("would fail at its start: %s %s", q, refusal(answer))
	f := failure{StartRequest, message, "restart it while online"}
	switch {
	case answer.Code == http.StatusForbidden:
		f.remedy = "give it that right again, and restart it while online"
	case !r.Cache.Policy().Stores(q.Query.Resource.String()):
		f.remedy = "take " + q.Query.Resource.String() + " out of neverStore, and restart it while online"
	case strings.Contains(answer.Why, cache.ConflictReason):
		f.remedy = fmt.Sprintf("set listConflict: keep-both for the client %s, and restart it while online", q.UserAgent)
	case q.Verb == request.Other && q.Upgrade+q.Subresource != "":
		f.remedy = "have it start without that request"
	}
	return f
}

func (r *run) ask(ctx context.Context, pod types.UID, q startup.Request) request.Rehearsal {
	who := identity.Identity{ID: q.Identity, Name: q.User, IsNodeIdentity: q.IsNodeIdentity}
	saved := q.Saved
	if q.Verb == request.Update {
		// An update's body is not recorded. The client would read the object and send it back, so do the same.
		read := request.Saved{
			Method: http.MethodGet, URI: q.Query.Path() + "/" + q.Query.Name,
			UserAgent: q.UserAgent, Accept: wire.MediaJSON,
		}
		stored := r.Rehearser.Rehearse(ctx, who, pod, read)
		if stored.Code != http.StatusOK {
			return stored
		}
		saved.ContentType, saved.Body = wire.MediaJSON, stored.Object
	}
	return r.Rehearser.Rehearse(ctx, who, pod, saved)
}

func refusal(answer request.Rehearsal) string {
	if answer.Why != "" {
		return fmt.Sprintf("would get a %d: %s", answer.Code, answer.Why)
	}
	return fmt.Sprintf("would get a %d", answer.Code)
}
