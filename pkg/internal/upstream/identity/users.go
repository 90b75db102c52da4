package identity

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// A kubeconfig with a certificate says who its user is. For one with a token or an exec plugin only upstream can, so
// its last answer is stored, and stands through an offline reboot.

// Connection is what a Keyring needs for the kubeconfigs that have no certificate.
type Connection struct {
	Store  *store.Store
	Tokens *Tokens
	Pool   *upstream.Pool
	// Ping fails unless upstream accepts the credential.
	Ping func(context.Context, upstream.Credential) error
	// LocalCertificate returns the certificate that stands for a kubeconfig with an exec plugin, and sees to it that its
	// file exists.
	LocalCertificate func(*kubeconfig.File) (*x509.Certificate, error)
}

// userRow is the user that upstream last proved for a kubeconfig.
type userRow struct {
	Identity Identity `json:"identity"`
	// Plugin is the pluginDigest of the kubeconfig at that time. Another plugin may stand for another user.
	Plugin string `json:"plugin,omitempty"`
	// RunByKubelet is set if kubelet's latest request came with the plugin's token, and not the local certificate.
	RunByKubelet bool `json:"runByKubelet,omitempty"`
}

// connection is a Connection with its table of userRows, which is keyed by a kubeconfig's Key.
type connection struct {
	Connection
	table *store.Table[userRow]
}

// Key names a kubeconfig's context, whatever the working folder.
func Key(file *kubeconfig.File) string {
	path, _ := filepath.Abs(file.Path) // Load has resolved the same path.
	return idOf("", []string{path, file.Context})
}

func pluginDigest(file *kubeconfig.File) string {
	if !execplugin.IsUsedBy(file) {
		return ""
	}
	exec := file.User.Exec
	proof := [][]string{{exec.Command}, append([]string{}, exec.Args...)}
	for _, variable := range exec.Env {
		proof = append(proof, []string{variable.Name, variable.Value})
	}
	return idOf("", proof)
}

// Connect loads the stored users. It must be called before any request is served, and runs no plugin.
func (k *Keyring) Connect(c Connection) {
	table, users := store.NewTable[userRow](c.Store, "kubeconfig-users"), map[string]userRow{}
	table.Load(func(key string, row userRow) { users[key] = row })
	k.mu.Lock()
	k.connection, k.users = &connection{c, table}, users
	k.mu.Unlock()
	k.Distrust()
	k.refresh()
	c.Pool.Subscribe(func(change upstream.Change) {
		// One server's loss, of several, changes nothing for a plugin.
		if change.Online && !change.Available {
			return
		}
		for _, s := range k.pluginSources() {
			s.plugin.startOver()
		}
	})
}

// Distrust has upstream asked again whose the plugins' credentials are, as when it has become another cluster.
func (k *Keyring) Distrust() {
	for _, s := range k.pluginSources() {
		s.plugin.distrust()
	}
}

func (k *Keyring) connected() *connection {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.connection
}

// prove asks upstream whose a plugin's credential is. A token is not added to Tokens: no caller has it, and a plugin
// may give a new one every few minutes.
func (k *Keyring) prove(ctx context.Context, credential upstream.Credential) (Identity, error) {
	c := k.connected()
	if credential.Token != "" {
		if who, ok := c.Tokens.review(tokenCaller(credential.Token)); ok {
			return who, nil
		}
	}
	if err := c.Ping(ctx, credential); err != nil {
		return Identity{}, fmt.Errorf("trying it: %w", err)
	}
	if credential.Certificate == nil {
		return Identity{}, errors.New("the API server did not say whose its token is")
	}
	return identityOfCertificate(credential.Certificate.Leaf), nil
}

// user returns the stored user of a kubeconfig.
func (k *Keyring) user(file *kubeconfig.File) (Identity, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.sources {
		if row, ok := k.users[s.key]; ok && s.file == file && row.Plugin == s.pluginDigest {
			return row.Identity, true
		}
	}
	return Identity{}, false
}

// setUser stores a kubeconfig's user, which like that of a certificate counts as one of the node's own.
func (k *Keyring) setUser(file *kubeconfig.File, who Identity) {
	who.IsNodeIdentity = true
	if k.updateUser(file, func(s *source, row *userRow) { row.Identity, row.Plugin = who, s.pluginDigest }) {
		k.log.Info("the API server has named a kubeconfig's user", "kubeconfig", file.Path, "user", who.Name)
		k.connected().Tokens.notifyPresented(who.ID)
	}
}

// updateUser does nothing if the file has been replaced meanwhile.
func (k *Keyring) updateUser(file *kubeconfig.File, update func(*source, *userRow)) (changed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, s := range k.sources {
		if s.file != file {
			continue
		}
		row := k.users[s.key]
		if update(s, &row); row != k.users[s.key] {
			k.users[s.key], changed = row, true
			k.connection.table.Put(s.key, row)
		}
	}
	return changed
}

// findUsers has upstream name the users that it has not named to this process, and tries failing plugins again. So
// the status is true, and a user is stored, even if no request needs the credential. It does not wait.
func (k *Keyring) findUsers() {
	c := k.connected()
	if c == nil || !c.Pool.IsOnline() {
		return
	}
	for _, s := range k.pluginSources() {
		if proven, failure := s.plugin.state(); !proven || failure != nil {
			s.plugin.look()
		}
	}
	k.nodeTokenUser()
}
