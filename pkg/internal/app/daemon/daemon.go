// Package daemon is `holdfast serve`. It builds the parts of every other area, connects them, runs them, and stops them
// in order. It is the only package that may know them all, and it decides nothing about a request itself.
//
// To add a controller, see controllers.go. To add a rewrite, see rewrites.go. To add an offline answer, see proxy.go.
package daemon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/metrics"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/outbox"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/console"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/csinode"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/endpoints"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/hold"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/lease"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/override"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/podaccess"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/share"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/site"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/startup"
	"github.com/holdfast-edge/holdfast/pkg/internal/proxy"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/cluster"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/outage"
)

// daemon is one run, from opening the store to closing it.
type daemon struct {
	Config     *config.Config
	Log        *slog.Logger
	Store      *store.Store
	Cache      *cache.Cache
	Replayer   *replay.Replayer
	Starts     *startup.Recorder
	Identities identity.Registry
	Pool       *upstream.Pool
	Guard      *cluster.Guard
	Client     fetch.Client
	NodeName   func() string

	authority *pki.Authority
	servers   []*url.URL
	outages   *outage.History
	metrics   *metrics.Metrics
	rewriter  *rewrite.Rewriter
	overlay   *endpoints.Overlay
	csiNode   *csinode.Guard
	hub       *share.Hub
	holder    *hold.Holder
	overrides *override.Overrides
	console   *console.Console
	leases    *lease.Keeper
	// site is nil unless one is set.
	site    *site.Site
	manager *controller.Manager
	// proxy is set before any listener serves.
	proxy     *proxy.Proxy
	lastCheck checkCache
	recentLog *RecentLog
	// lostAuthority says why a CA would not survive a restart.
	lostAuthority atomic.Pointer[error]
	// scope says which pods reach the API server through Holdfast, given the rewrites that are on.
	scope        podaccess.Scope
	ipv6Identity func() (ipv6Identity, error)
}

var errStoreIsBack = errors.New("the cache can be used again")

// Run serves until ctx ends. It takes a configuration from LoadConfig, and never waits for the network.
func Run(ctx context.Context, c *config.Config, log *slog.Logger, recent *RecentLog) error {
	u, err := readUpstreamConfig(c)
	if err != nil {
		return err
	}
	lock, err := lockStateDir(c.StateDir, log)
	if err != nil {
		return c.FieldError("state-dir", "stateDir", err)
	}
	defer lock.Close()
	keyring, err := identity.NewKeyring(u.files, log)
	if err != nil {
		return err
	}
	siteCA, err := siteAuthority(c, keyring, log)
	if err != nil {
		return err
	}
	authority, err := pki.Open(c.StateDir)
	if err != nil {
		return err
	}
	u.local = &pki.LocalCertificates{StateDir: c.StateDir}
	if err := u.local.RemoveOthers(u.files); err != nil {
		log.Warn("cannot remove the local certificate of a kubeconfig that is no longer used", "error", err)
	}
	for {
		d := wire(c, u, keyring, authority, siteCA, log)
		d.recentLog = recent
		if err := d.run(ctx); !errors.Is(err, errStoreIsBack) {
			return err
		}
		log.Info("the cache can be used again; starting over with it")
	}
}

func storeOptions(c *config.Config, log *slog.Logger) store.Options {
	return store.Options{
		Path:      filepath.Join(c.StateDir, "cache.db"),
		KeyFile:   cmp.Or(c.EncryptionKeyFile, filepath.Join(pki.Dir(c.StateDir), "cache.key")),
		CreateKey: c.EncryptionKeyFile == "",
		MaxSize:   c.MaxCacheSize.Value(),
		Log:       log,
	}
}

// wire builds the parts of one run. It starts none of them.
func wire(
	c *config.Config, u upstreamConfig, keyring *identity.Keyring, authority *pki.Authority, siteCA func() []byte,
	log *slog.Logger,
) *daemon {
	d := &daemon{
		Config: c, Log: log, NodeName: nodeName(c, keyring),
		authority: authority, servers: u.servers, metrics: metrics.New(), ipv6Identity: newIPv6Identity(c.StateDir),
	}
	d.Store = store.Open(storeOptions(c, log))
	if stats := d.Store.Stats(); !stats.Available {
		log.Error("relaying without a cache, so nothing will be served offline", "reason", stats.Problem)
	}
	d.Pool = upstream.NewPool(upstream.Options{
		Servers: u.servers, RoundRobin: c.LBMode == "rr", NodeName: d.NodeName(),
		TLS: keyring.TLS, Proxy: u.proxyFor, Own: keyring.Own, UserAgent: version.UserAgent(), Log: log,
	})
	d.Client = fetch.Client{Pool: d.Pool, UserAgent: version.UserAgent()}
	d.Identities = identity.Registry{Keyring: keyring, Tokens: identity.NewTokens(d.Store, d.Client, d.Pool.LastContact)}
	keyring.Connect(identity.Connection{
		Store: d.Store, Tokens: d.Identities.Tokens, Pool: d.Pool, Ping: d.Client.Ping, LocalCertificate: u.local.For,
	})
	d.Cache = cache.New(d.Store, c.MaxCacheSize.Value(), cachePolicy(c), log)
	d.Cache.Prioritize(d.priorityOf)
	d.Replayer = replay.New(d.Store)
	d.hub = d.newHub()
	d.Guard = cluster.NewGuard(cluster.Options{
		Store: d.Store, Client: d.Client, Own: keyring.Own, Authority: keyring.Authority, Reset: d.reset, Log: log,
	})
	d.Starts = startup.New(startup.Options{
		Store: d.Store, BootID: endpoints.BootID(), IsPodAddress: d.isPodAddress,
		Stores: func(resource string) bool { return d.Cache.Policy().Stores(resource) },
	})
	d.csiNode = &csinode.Guard{Cache: d.Cache}
	// A write that was cut off by an outage may or may not have changed its object. After the reconnect that object is
	// fetched again, so the note of the write is no longer needed.
	d.Guard.OnChecked(d.Replayer.Writes.RemoveUnconfirmed)

	d.wireOutages()
	d.wireRewrites()
	d.wireSite(siteCA)
	d.wireLeases()

	d.Cache.SetOnline(true)
	d.Pool.OnReconnect(d.Guard.Reconnected)
	d.Pool.Subscribe(func(change upstream.Change) {
		d.Cache.SetOnline(change.Online)
		d.overlay.SetOnline(change.Online)
		d.csiNode.SetOnline(change.Online)
		d.holder.SetOnline(change.Online)
		d.Identities.ForgetExpired()
	})
	d.metrics.Observe(d.observe)
	d.wireControllers()
	return d
}

// reset erases all that came from the cluster. The guard calls it when upstream turns out to be another cluster.
func (d *daemon) reset() {
	d.Cache.Reset()
	d.Starts.Reset()
	d.holder.Reset()
	d.overrides.Reset()
	d.purgeLeases(admin.Filter{})
	d.Replayer.Forget(func(string) bool { return true })
	d.Identities.Forget(func(identity.Identity, string) bool { return true })
	d.Identities.Distrust()
	if events, ok := d.manager.Running(outbox.Name).(*outbox.Controller); ok {
		events.Discard()
	}
	if d.site != nil {
		d.site.Reset()
	}
}

// run starts the parts and serves. At the end it stops each part before those that it depends on: first the listeners,
// then the controllers, and last the store, so that every queued write reaches the disk.
func (d *daemon) run(ctx context.Context) error {
	writing, stopWriting := context.WithCancel(context.WithoutCancel(ctx))
	var writer sync.WaitGroup
	writer.Go(func() { d.Store.Run(writing) })

	ctx, stop := context.WithCancelCause(ctx)
	var background sync.WaitGroup
	for _, run := range []func(context.Context){
		d.Identities.Run, d.Guard.Run, d.overlay.Run, d.holder.Run, d.leases.Run, d.keepAuthorities,
		d.hub.Run, d.Cache.RunGrants, shrinkHeap,
	} {
		background.Go(func() { run(ctx) })
	}
	background.Go(func() { stop(d.supervise(ctx)) })
	background.Go(func() { d.followSettings(ctx) })

	err := d.serve(ctx)
	stop(err)
	d.manager.Wait()
	background.Wait()
	d.Pool.Close()
	d.Identities.ForgetExpired()
	stopWriting()
	writer.Wait()
	cause := context.Cause(ctx)
	if err == nil && (errors.Is(cause, errStoreIsBack) || errors.Is(cause, errController)) {
		err = cause
	}
	return errors.Join(err, d.Store.Close())
}

var errController = errors.New("cannot set up")

const superviseEvery = 15 * time.Second

// supervise does the periodic housekeeping until the run must end, and returns why: a controller cannot be set up, or
// a store that could not be opened at the start has become usable.
func (d *daemon) supervise(ctx context.Context) error {
	ticker := time.NewTicker(superviseEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case err := <-d.manager.Fatal():
			return fmt.Errorf("%w %w", errController, err)
		case <-ticker.C:
		}
		d.Identities.ForgetExpired()
		d.rewriter.Sweep()
		d.overrides.Refresh(ctx)
		if !d.Store.Stats().Available {
			retry := store.Open(storeOptions(d.Config, d.Log))
			if usable := retry.Stats().Available; retry.Close() == nil && usable {
				return errStoreIsBack
			}
		}
	}
}
