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

const (
	conflictCure = "set listConflict: keep-both for this client"
	// maxFailures bounds one client's lines of one code.
	maxFailures = 3
)

// failure is a request of a start that would not get its answer offline.
type failure struct {
	code          Code
	message, cure string
}

// checkStart finds errors for the pods that others depend on, and warnings for the rest.
func (p podCheck) checkStart(ctx context.Context) {
	role, severity := addon.RoleOf(p.pod), Warning
	subject := "it"
	if role != "" {
		subject = "this " + string(role)
	}
	if role.IsCritical() {
		severity = Error
	}
	if way := p.detour(ctx); way.message != "" {
		p.addForPod(severity, AddonDirect, p.pod, subject+" "+way.message, way.cure)
	}
	record := p.starts.Pods[p.pod.UID]
	requests := record.Current(p.pod)
	if len(requests) > 0 && p.hasOnlyRejectedTokens() {
		p.addForPod(severity, PodToken, p.pod, "its stored token has expired or been rejected, so it would be refused offline", restartPod)
	}
	if role != addon.NetworkAgent && role != addon.StorageDriver {
		// Any other client's writes to pods are its own business, and no part of their start.
		requests = slices.DeleteFunc(requests, func(q startup.Request) bool { return q.Effect == startup.ChangeForPods })
	}
	for _, f := range p.rehearseAll(ctx, p.pod.UID, requests, record.Truncated) {
		if f.code == Lease {
			p.addForPod(Warning, f.code, p.pod, subject+" "+f.message, f.cure)
		} else {
			p.addForPod(severity, f.code, p.pod, subject+" "+f.message, f.cure)
		}
	}
}

// hasOnlyRejectedTokens leaves a token that is not stored at all to checkToken.
func (p podCheck) hasOnlyRejectedTokens() bool {
	own := slices.DeleteFunc(slices.Clone(p.tokens), func(t replay.TokenInfo) bool {
		return t.Key.PodUID != string(p.pod.UID) || len(t.Key.Audiences) > 0
	})
	return len(own) > 0 && !slices.ContainsFunc(own, func(t replay.TokenInfo) bool { return p.Identities.Counts(t.Hash) })
}

func (r *run) checkHostPrograms(ctx context.Context) {
	hosts := r.starts.Hosts
	slices.SortFunc(hosts, func(a, b startup.Record) int {
		return cmp.Or(cmp.Compare(a.Requests[0].UserAgent, b.Requests[0].UserAgent), cmp.Compare(a.Requests[0].User, b.Requests[0].User))
	})
	for _, record := range hosts {
		first := record.Requests[0]
		for _, f := range r.rehearseAll(ctx, "", record.Requests, record.Truncated) {
			r.add(Warning, f.code, fmt.Sprintf("client %s (%s)", first.UserAgent, first.User), "it "+f.message, f.cure)
		}
	}
}

func (r *run) rehearseAll(ctx context.Context, pod types.UID, requests []startup.Request, truncated bool) (failures []failure) {
	counts := map[Code]int{}
	// An informer's list and its watch fail together.
	failed := map[request.Query]bool{}
	for _, q := range requests {
		if hasOwnCheck(q) || q.Verb.IsRead() && failed[q.Query] {
			continue
		}
		if f := r.rehearse(ctx, pod, q); f.code != "" {
			failed[q.Query] = true
			if counts[f.code]++; counts[f.code] <= maxFailures {
				failures = append(failures, f)
			}
		}
	}
	for code, count := range counts {
		if count > maxFailures {
			failures[slices.IndexFunc(failures, func(f failure) bool { return f.code == code })].message += fmt.Sprintf(" (one of %d such requests)", count)
		}
	}
	if truncated {
		failures = append(failures, failure{StartRequest, "asks more at its start than can be rehearsed, and the rest may fail",
			fmt.Sprintf("try it in an outage drill, and then annotate its pod with %s: %s", IgnoreAnnotation, StartRequest)})
	}
	return failures
}

// hasOwnCheck picks the reads that checkKubelet and checkKubeProxy report on, as errors.
func hasOwnCheck(q startup.Request) bool {
	return q.ByNodeProgram() && slices.Contains([]string{"pods", "nodes", "services", "endpointslices"}, q.Query.Resource.Plural)
}

func (r *run) rehearse(ctx context.Context, pod types.UID, q startup.Request) failure {
	tolerated := fmt.Sprintf("if it carries on when the write fails, annotate its pod with %s: %s", IgnoreAnnotation, StartWrite)
	switch q.Effect {
	case startup.Renewal:
		return failure{Lease, fmt.Sprintf("renews a Lease (%s), which fails offline, so it would lose its leadership and may exit", q),
			"turn its leader election off, if it is the only replica"}
	case startup.Change:
		return failure{StartWrite, fmt.Sprintf("made a real write at its last start (%s), which would fail offline", q),
			"if only a first start writes, " + restartAddons + "; " + tolerated}
	case startup.ChangeAtBoot:
		return failure{StartWrite, fmt.Sprintf("writes the boot ID at its start (%s), which is a real write after every reboot", q), "turn that write off; " + tolerated}
	case startup.ChangeForPods:
		return failure{StartWrite, fmt.Sprintf("makes a real write as other pods start (%s), which would fail offline", q), "turn that write off; " + tolerated}
	}
	answer := r.ask(ctx, pod, q)
	// A client that started in spite of a 403 will do so again. An object that has gone is most often one that it found in
	// a list, and will not ask for.
	if answer.Code < http.StatusBadRequest || answer.Code == q.Code || answer.Code == http.StatusNotFound {
		return failure{}
	}
	f := failure{StartRequest, fmt.Sprintf("would fail at its start: %s %s", q, refusal(answer)), "restart it while online"}
	switch {
	case answer.Code == http.StatusForbidden:
		f.cure = "give it that right again, and restart it while online"
	case !r.Cache.Policy().Stores(q.Query.Resource.String()):
		f.cure = "take " + q.Query.Resource.String() + " out of neverStore, and restart it while online"
	case strings.Contains(answer.Why, cache.ConflictReason):
		f.cure = fmt.Sprintf("set listConflict: keep-both for the client %s, and restart it while online", q.UserAgent)
	case q.Verb == request.Other && q.Upgrade+q.Subresource != "":
		f.cure = "have it start without that request"
	}
	return f
}

func (r *run) ask(ctx context.Context, pod types.UID, q startup.Request) request.Rehearsal {
	who := identity.Identity{ID: q.Identity, Name: q.User, IsNodeIdentity: q.IsNodeIdentity}
	saved := q.Saved
	if q.Verb == request.Update {
		// The client reads the object, and sends it back.
		read := request.Saved{Method: http.MethodGet, URI: q.Query.Path() + "/" + q.Query.Name, UserAgent: q.UserAgent, Accept: wire.MediaJSON}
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
