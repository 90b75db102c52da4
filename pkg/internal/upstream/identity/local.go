package identity

import (
	"context"
	"crypto/x509"
	"reflect"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// A client cannot run an exec plugin offline. So each kubeconfig that has one gets a local certificate, which stands
// for its user: Holdfast runs the plugin, and relays with the credential that it gives.

// pluginSource is a kubeconfig's plugin and its local certificate, which is nil until it has been made.
type pluginSource struct {
	plugin *plugin
	local  *x509.Certificate
}

// setFile makes file the source's content. A plugin goes on, with its credential, while its settings stay the same.
func (k *Keyring) setFile(s *source, file *kubeconfig.File) {
	old := s.pluginSource
	if old.plugin != nil && Key(file) == s.key && reflect.DeepEqual(file.User, s.file.User) &&
		reflect.DeepEqual(file.Cluster, s.file.Cluster) {
		return
	}
	next, key := pluginSource{}, Key(file)
	if execplugin.IsUsedBy(file) {
		next.plugin = newPlugin(k, file)
		if key == s.key {
			next.local = old.local
		}
	}
	k.mu.Lock()
	s.file, s.key, s.pluginDigest, s.pluginSource = file, key, pluginDigest(file), next
	k.mu.Unlock()
	if old.plugin != nil {
		old.plugin.startOver()
	}
}

// keepLocalCertificate needs k.reading.
func (k *Keyring) keepLocalCertificate(s *source) {
	c := k.connected()
	if c == nil || s.plugin == nil {
		return
	}
	local, err := c.LocalCertificate(s.file)
	if err != nil && !s.localFailed {
		k.log.Error("cannot write the local certificate of a kubeconfig", "kubeconfig", s.path, "error", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	s.local, s.localFailed = local, err != nil
}

func (k *Keyring) pluginSources() (found []pluginSource) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.sources {
		if s.plugin != nil {
			found = append(found, s.pluginSource)
		}
	}
	return found
}

// localCaller recognizes a local certificate by its bytes, so nothing that merely looks like one counts.
func (k *Keyring) localCaller(presented *x509.Certificate) (Caller, bool) {
	for _, s := range k.pluginSources() {
		if p := s.plugin; presented.Equal(s.local) {
			who, _ := k.user(p.file)
			return Caller{Credential: p.as(who.ID), identity: who, plugin: p}, true
		}
	}
	return Caller{}, false
}

// Settle waits, while the link is up, for the credential of a caller with a local certificate, since the plugin may by
// now give another user's. Any other caller is returned as it is.
func (k *Keyring) Settle(ctx context.Context, c Caller) Caller {
	if c.plugin == nil {
		return c
	}
	credential, err := k.connected().Pool.Obtain(ctx, upstream.Credential{Source: c.plugin})
	c.identity, _ = k.user(c.plugin.file)
	c.Credential = c.plugin.as(c.identity.ID)
	if err != nil && !upstream.IsOffline(err) {
		c.Credential = upstream.Credential{Failure: err}
	} else if err == nil && credential.Identity != c.identity.ID {
		// The kubeconfig has just been replaced.
		c.identity, c.Credential = Identity{}, c.plugin.as(credential.Identity)
	}
	return c
}

// pluginOf returns the plugin whose user has that ID.
func (k *Keyring) pluginOf(id string) (*plugin, Identity) {
	for _, s := range k.pluginSources() {
		if who, ok := k.user(s.plugin.file); ok && who.ID == id {
			return s.plugin, who
		}
	}
	return nil, Identity{}
}

// Observe implements proxy.Observer. It notes whether kubelet runs the node's plugin itself, which would fail offline.
func (k *Keyring) Observe(o request.Outcome) {
	if !o.IsThisNode || o.Component != request.Kubelet {
		return
	}
	k.mu.Lock()
	p := k.sources[0].plugin
	k.mu.Unlock()
	if p != nil {
		k.updateUser(p.file, func(_ *source, row *userRow) { row.RunByKubelet = !o.HasCertificate })
	}
}

// ExecPlugins describes the kubeconfigs' plugins.
func (k *Keyring) ExecPlugins() (plugins []status.ExecPlugin) {
	for _, s := range k.pluginSources() {
		file := s.plugin.file
		described := status.ExecPlugin{Kubeconfig: file.Path}
		_, described.UserKnown = k.user(file)
		if _, failure := s.plugin.state(); failure != nil {
			described.Problem = failure.Error()
		}
		key := Key(file)
		k.mu.Lock()
		described.RunByKubelet = k.users[key].RunByKubelet
		k.mu.Unlock()
		plugins = append(plugins, described)
	}
	return plugins
}
