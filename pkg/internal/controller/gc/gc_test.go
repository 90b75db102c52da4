package gc

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/controllertest"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/nodetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
)

const unusedAfter = time.Hour

var (
	kubelet = nodetest.Kubelet
	app     = cache.Client{Identity: "app", UserAgent: "app"}
)

// reviewer takes a token of the form ACCOUNT/ANYTHING to be that service account's.
type reviewer struct{}

func (reviewer) WhoIs(_ context.Context, token string) (authenticationv1.UserInfo, error) {
	account, _, _ := strings.Cut(token, "/")
	return authenticationv1.UserInfo{Username: identity.ServiceAccountUser("ns", account)}, nil
}

// fixture is a running controller on a real cache, with the link up.
type fixture struct {
	*Controller
	t     *testing.T
	cache *nodetest.Cache
	link  controllertest.Link
	rv    wire.RV
	watch *cache.Watch
}

func run(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, cache: nodetest.NewCache(t, t.TempDir())}
		s := f.cache.Store
		tokens := identity.NewTokens(s, reviewer{}, time.Now)
		starts := startup.New(startup.Options{Store: s, Stores: func(string) bool { return true }})
		f.Controller = New(Options{
			Store: s, Cache: f.cache.Cache, Replayer: replay.New(s), Tokens: tokens, Starts: starts, Link: &f.link,
			StartupReads: func([]workload.Node) workload.Reads { return workload.Reads{} }, LastContact: time.Now,
			EraseUnusedAfter: unusedAfter, MaxFileSize: 64 << 20, Log: slog.New(slog.DiscardHandler),
		})
		f.cache.SetOnline(true)
		f.link.Set(true)
		controllertest.Run(t, f.Controller)
		// The test then acts between two passes.
		controllertest.Advance(time.Second)
		test(f)
	})
}

func (f *fixture) passes(n int) { controllertest.Advance(time.Duration(n) * f.period) }

// setPods has kubelet list and watch these pods. Each has its name as its UID, and needs the Secret of that name.
func (f *fixture) setPods(names ...string) {
	var pods []nodetest.Object
	f.rv++
	for _, name := range names {
		pods = append(pods, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name, UID: types.UID(name)},
			Spec:       corev1.PodSpec{ImagePullSecrets: []corev1.LocalObjectReference{{Name: name}}},
		})
	}
	if f.watch != nil {
		f.watch.Close()
	}
	query := nodetest.PodsOf("edge")
	f.cache.List(kubelet, query, "Pod", f.rv, pods...)
	f.watch = f.cache.BeginWatch(kubelet, query, request.Options{RV: f.rv}, wire.Protobuf, func() {})
}

func keyFor(pod, token string) replay.TokenKey {
	account, _, _ := strings.Cut(token, "/")
	return replay.TokenKey{Namespace: "ns", ServiceAccount: account, Pod: pod, PodUID: pod}
}

// issue records upstream's answer to kubelet's TokenRequest for a pod, which replaces the one before it.
func (f *fixture) issue(pod, token string) {
	owner := replay.Owner{Identity: kubelet.Identity, IsNodeIdentity: true}
	answer := wire.Object{Item: wire.Item{Encoding: wire.JSON, Raw: []byte("{}")}}
	f.Replayer.Tokens.Record(owner, replay.TokenInfo{Key: keyFor(pod, token), Hash: identity.Hash(token)}, answer)
	<-f.Tokens.LearnIssued(token)
}

func (f *fixture) wantCounting(want bool, tokens ...string) {
	f.t.Helper()
	for _, token := range tokens {
		if got := f.Tokens.Counts(identity.Hash(token)); got != want {
			f.t.Errorf("the token %s counts offline: %t, want %t", token, got, want)
		}
	}
}

func (f *fixture) putSecret(client cache.Client, name string) {
	f.cache.Put(client, workload.Secrets, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: name}})
}

func (f *fixture) wantSecret(want bool, client cache.Client, name string) {
	f.t.Helper()
	query := request.Query{Resource: workload.Secrets, Form: request.Whole, Namespace: "ns", Name: name}
	if entry, _ := f.cache.Entry(cache.Key{Identity: client.Identity, Query: query}); entry.Stored != want {
		f.t.Errorf("the Secret %s is stored for %s: %t, want %t", name, client.Identity, entry.Stored, want)
	}
}

func TestEveryTokenOfADeletedPodStopsCounting(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods("deleted", "sibling")
		f.issue("deleted", "web/first")
		f.issue("sibling", "web/sibling-first")
		f.passes(1)
		// No pass sees the second token, just as none sees those that were replaced before Holdfast last started.
		f.issue("deleted", "web/second")
		f.issue("deleted", "web/last")
		f.issue("sibling", "web/sibling-last")
		<-f.Tokens.LearnIssued("other/never-saved")
		f.passes(1)
		f.wantCounting(true, "web/first", "web/second", "web/last")

		f.setPods("sibling")
		f.passes(2)
		f.wantCounting(false, "web/first", "web/second", "web/last")
		f.wantCounting(true, "web/sibling-first", "web/sibling-last", "other/never-saved")
		controllertest.WantCount(f.t, f, "erasedTokens", 1)
	})
}

func TestADeletedPodsTokenStopsCountingAfterItsRenewalWasRefused(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods("deleted")
		f.issue("deleted", "web/token")
		f.passes(1)
		f.Replayer.Tokens.Refused(kubelet.Identity, keyFor("deleted", "web/token"))
		f.setPods()
		f.passes(2)
		f.wantCounting(false, "web/token")
	})
}

func TestATokenMayArriveJustAheadOfItsPod(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods()
		f.issue("new", "web/token")
		f.passes(1)
		f.setPods("new")
		f.passes(3)
		f.wantCounting(true, "web/token")
		controllertest.WantCount(f.t, f, "erasedTokens", 0)
	})
}

func TestAnUnwatchedPodListProvesNoDeletion(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods()
		f.watch.Close()
		f.issue("unlisted", "web/token")
		f.passes(3)
		f.wantCounting(true, "web/token")
	})
}

func TestUnusedRecordsGoButNotThoseThatAPodNeeds(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods("needed")
		f.putSecret(kubelet, "needed")
		f.putSecret(kubelet, "unused")
		f.putSecret(app, "needed")
		controllertest.Advance(unusedAfter - f.period)
		controllertest.WantCount(f.t, f, "erasedUnused", 0)
		f.passes(2)
		f.wantSecret(true, kubelet, "needed")
		f.wantSecret(false, kubelet, "unused")
		f.wantSecret(false, app, "needed")
	})
}

func TestAnIdentityWithNoViewGoesUnlessItsTokenIsSavedForAPod(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods("pod")
		f.issue("pod", "web/saved")
		<-f.Tokens.LearnIssued("idle/token")
		controllertest.Advance(unusedAfter)
		f.wantCounting(true, "idle/token")
		f.passes(1)
		f.wantCounting(false, "idle/token")
		f.wantCounting(true, "web/saved")
	})
}

func TestNothingIsErasedWhileTheLinkIsDown(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.Set(false)
		f.setPods()
		f.issue("deleted", "web/token")
		f.putSecret(app, "unused")
		controllertest.Advance(2 * unusedAfter)
		f.wantCounting(true, "web/token")
		f.wantSecret(true, app, "unused")

		f.link.Set(true)
		f.passes(2)
		f.wantCounting(false, "web/token")
		f.wantSecret(false, app, "unused")
	})
}

func TestClientsHaveTimeToComeBackAfterAStart(t *testing.T) {
	run(t, func(f *fixture) {
		f.link.Set(false)
		f.putSecret(app, "seems-idle")
		controllertest.Advance(2 * unusedAfter)
		options, link := f.Options, &controllertest.Link{}
		options.Link = link
		link.Set(true)
		controllertest.Run(f.t, New(options))
		controllertest.Advance(lastUsedLag / 2)
		f.wantSecret(true, app, "seems-idle")
		controllertest.Advance(lastUsedLag)
		f.wantSecret(false, app, "seems-idle")
	})
}

func TestAFullCacheKeepsASecretThatArrivesJustAheadOfItsPod(t *testing.T) {
	run(t, func(f *fixture) {
		f.setPods()
		f.putSecret(kubelet, "new")
		f.putSecret(app, "idle")
		// A list that is in use nearly fills the budget, which is half of the file's limit.
		var filler []nodetest.Object
		for i := range f.MaxFileSize / 2 * 95 / 100 >> 16 {
			meta := metav1.ObjectMeta{Namespace: "ns", Name: strconv.FormatInt(i, 10)}
			filler = append(filler, &corev1.ConfigMap{ObjectMeta: meta, BinaryData: map[string][]byte{"a": make([]byte, 1<<16)}})
		}
		agent := cache.Client{Identity: "agent", UserAgent: "agent", IsNodeIdentity: true}
		f.cache.List(agent, request.Query{Resource: workload.ConfigMaps, Form: request.Whole}, "ConfigMap", 1, filler...)
		f.full.Send()
		controllertest.Advance(2 * time.Second)
		f.wantSecret(false, app, "idle")
		f.wantSecret(true, kubelet, "new")
	})
}
