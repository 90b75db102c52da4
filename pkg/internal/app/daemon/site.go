package daemon

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/sitelabel"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/site"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/identity"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/freebind"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// loadSite checks the site's settings, and leaves each peer in c once, as HOST:PORT.
func loadSite(c *config.Config) error {
	var peersErr, caErr, rewritesErr, controllersErr error
	c.SitePeers, peersErr = parsePeers(c.SitePeers)
	if c.SiteCAFile != "" {
		_, caErr = identity.ReadCAFile(c.SiteCAFile)
	}
	if on, _ := toggle.Select(c.Rewrites, rewrite.Names); c.HasSite() && !on[rewrite.LocalEndpoints] {
		rewritesErr = fmt.Errorf("a site needs %s, which this leaves out; turn it on, or set no site", rewrite.LocalEndpoints)
	}
	if on, _ := toggle.Select(c.Controllers, controllerNames()); c.SiteLabel != "" && !on[sitelabel.Name] {
		controllersErr = fmt.Errorf("a site's label needs %s, which this leaves out; turn it on", sitelabel.Name)
	}
	return cmp.Or(
		c.FieldError("site-peer", "sitePeers", peersErr),
		c.FieldError("site-ca-file", "siteCAFile", caErr),
		c.FieldError("rewrites", "rewrites", rewritesErr),
		c.FieldError("controllers", "controllers", controllersErr),
	)
}

func parsePeers(peers []string) (addresses []string, err error) {
	for _, peer := range peers {
		if rest, isURL := strings.CutPrefix(strings.ToLower(peer), "https://"); isURL {
			peer = strings.TrimSuffix(rest, "/")
		}
		address, err := site.ParseAddress(peer)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
		// One of them may be this node's own, so that a whole site can share a list.
		if len(addresses) > site.MaxNodes {
			return nil, fmt.Errorf("a site has at most %d nodes, this one included; split it", site.MaxNodes)
		}
	}
	return addresses, nil
}

// siteAuthority returns the source of the CA bundle that peers are verified with.
func siteAuthority(c *config.Config, keyring *identity.Keyring, log *slog.Logger) (func() []byte, error) {
	authority, err := keyring.Authority, error(nil)
	if c.SiteCAFile != "" {
		authority, err = identity.FollowCAFile(c.SiteCAFile, log)
	} else if c.HasSite() && authority() == nil {
		err = errors.New("the kubeconfig names no CA to verify peers with; give the CA of the nodes' client certificates")
	}
	return authority, c.FieldError("site-ca-file", "siteCAFile", err)
}

// wireSite builds the site, if one is set. It needs the overlay.
func (d *daemon) wireSite(authority func() []byte) {
	if !d.Config.HasSite() {
		return
	}
	d.site = site.New(site.Options{
		Store: d.Store, Overlay: d.overlay, NodeName: d.NodeName, Authority: authority, Log: d.Log,
		Certificate: func() *tls.Certificate { return d.Identities.Own().Held().Certificate },
		Addresses:   d.Config.SitePeers, ByLabel: d.Config.SiteLabel != "",
	})
}

// siteCertificateProblem is empty for a node whose kubeconfig has a certificate, or is about to get one.
func (d *daemon) siteCertificateProblem() string {
	switch own := d.Identities.Own(); {
	case own.Certificate != nil, own.Source == nil && own.Token == "":
		return ""
	case own.Held().Token != "":
		return "this node's credential is a token, so it cannot join: peers know each other by their client certificates"
	}
	return "this node's credential comes from an exec plugin: it can join only while that gives it " +
		"a client certificate, and so not after an offline reboot"
}

// startSite opens the site's port and runs the site. stop returns once the port is free for the next run.
func (d *daemon) startSite(ctx context.Context) (stop func(), err error) {
	if problem := d.siteCertificateProblem(); problem != "" {
		d.Log.Warn("the site needs a client certificate in the node's kubeconfig", "reason", problem)
	}
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	// The node may boot with its LAN down, and must start its pods all the same.
	listener, err := freebind.Listen(ctx, d.Config.SiteListen)
	if err == nil {
		running.Go(func() { d.site.Run(ctx, listener) })
	}
	return func() {
		cancel()
		running.Wait()
	}, d.Config.FieldError("site-listen", "siteListen", explainListen(err))
}

func (d *daemon) siteStatus() *status.Site {
	if d.site == nil {
		return nil
	}
	s := &status.Site{Listen: d.Config.SiteListen, Label: d.Config.SiteLabel, Peers: []status.Peer{}}
	s.CertificateProblem = d.siteCertificateProblem()
	if finder, ok := d.manager.Running(sitelabel.Name).(*sitelabel.Controller); ok {
		s.LabelProblem = finder.Problem()
	}
	for _, p := range d.site.Peers() {
		s.Peers = append(s.Peers, status.Peer{
			Name: p.Name, Address: p.Address, State: status.PeerState(p.State), Since: p.Since, Reason: p.Reason,
			Synced: p.Synced, Pods: p.Pods,
		})
	}
	return s
}
