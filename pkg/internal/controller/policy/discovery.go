package policy

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/singleflight"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// rediscoverEvery is how soon a CRD that no client here has asked about is noticed. An unchanged answer is a 304.
	rediscoverEvery = 10 * time.Minute
	// discoverWithin is how long an answer is held back. Past that it is stored, and erased if discovery says so.
	discoverWithin = 10 * time.Second
)

var allGroups = replay.DocumentKey{
	Path: "/apis", Accept: "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
}

// Discovery learns what custom resources are called, while neverStore has an entry that is not built in. The config
// file needs it too, so it runs whether or not the controller does.
type Discovery struct {
	Cache    *cache.Cache
	Replayer *replay.Replayer
	Client   Client
	Keyring  Keyring
	Pool     Pool
	Log      *slog.Logger

	fetching singleflight.Group
}

// Intercepts implements proxy.Interceptor.
func (d *Discovery) Intercepts(call *request.Call) bool {
	return d.Cache.NeedsDiscovery(call.Query.Resource.String())
}

// RoundTrip implements proxy.Interceptor. It holds a resource's first answer back until its names are known, so that
// not even that answer is stored against the policy.
func (d *Discovery) RoundTrip(call *request.Call, send func([]byte) (*http.Response, error)) (*http.Response, error) {
	resp, err := send(nil)
	if err == nil && resp.StatusCode < http.StatusMultipleChoices {
		ctx := context.WithoutCancel(call.HTTP.Context())
		select {
		case <-d.fetching.DoChan("", func() (any, error) { return nil, d.fetch(ctx) }):
		case <-call.HTTP.Context().Done():
		case <-time.After(discoverWithin):
		}
	}
	return resp, err
}

// Run keeps the names up to date until ctx ends. It calls looked each time that they are as fresh as the link allows.
func (d *Discovery) Run(ctx context.Context, every time.Duration, looked func()) {
	var (
		entries []string
		due     time.Time
	)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		defer looked()
		current := d.Cache.Policy().NeverStore
		if slices.Equal(current, entries) && time.Now().Before(due) || !d.Cache.NamesCustomResources() {
			return
		}
		d.useStored()
		if !d.Pool.IsOnline() {
			return
		}
		// A refusal counts as an answer.
		if err := d.fetch(ctx); err == nil || fetch.Code(err) != 0 {
			entries, due = current, time.Now().Add(rediscoverEvery)
		}
	}, every)
}

// useStored makes do with the discovery that is kept for kubectl, for an entry that was added during an outage.
func (d *Discovery) useStored() {
	if known := d.Cache.Discovery(); known.ETag == "" && known.Resources == nil {
		node, _ := d.Keyring.Node()
		if document, ok := d.Replayer.Documents.Replay(node.ID, allGroups); ok {
			_ = d.record(document.ETag, document.Body) // If it cannot be read, the names stay unknown.
		}
	}
	d.Replayer.Obey(d.Cache.Policy().Stores)
}

func (d *Discovery) fetch(ctx context.Context) error {
	get := fetch.Request{
		Credential: d.Keyring.Own(), Path: allGroups.Path, Accept: allGroups.Accept, ETag: d.Cache.Discovery().ETag,
	}
	err := d.Client.Stream(ctx, get, func(header http.Header, body io.Reader) error {
		data, err := fetch.ReadAll(body)
		if err != nil {
			return err
		}
		return d.record(header.Get("ETag"), data)
	})
	if err != nil && fetch.Code(err) != http.StatusNotModified {
		d.Log.Debug("cannot learn the names of custom resources", "error", err)
	}
	return err
}

func (d *Discovery) record(etag string, document []byte) error {
	var groups apidiscoveryv2.APIGroupDiscoveryList
	if err := json.Unmarshal(document, &groups); err != nil {
		return err
	}
	known := d.Cache.Discovery()
	if etag != "" && etag == known.ETag {
		return nil
	}
	d.Cache.SetDiscovery(cache.Discovery{ETag: etag, Resources: customNames(groups, known.Resources)})
	d.Replayer.Obey(d.Cache.Policy().Stores)
	return nil
}

// customNames keeps the known names of a group whose aggregated API server is away, and so lists no resources.
func customNames(groups apidiscoveryv2.APIGroupDiscoveryList, known []scheme.Names) (all []scheme.Names) {
	seen := map[string]bool{}
	add := func(names scheme.Names) {
		if _, isBuiltIn := scheme.NamesOf(names.String()); !isBuiltIn && !seen[names.String()] {
			seen[names.String()], all = true, append(all, names)
		}
	}
	stale := map[string]bool{}
	for _, group := range groups.Items {
		for _, version := range group.Versions {
			stale[group.Name] = stale[group.Name] || version.Freshness == apidiscoveryv2.DiscoveryFreshnessStale
			for _, r := range version.Resources {
				names := scheme.Names{Group: group.Name, Plural: r.Resource, Singular: r.SingularResource, ShortNames: r.ShortNames}
				if r.ResponseKind != nil {
					names.Kind = r.ResponseKind.Kind
				}
				add(names)
			}
		}
	}
	for _, names := range known {
		if stale[names.Group] {
			add(names)
		}
	}
	return all
}
