package daemon

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/lease"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

func (d *daemon) wireLeases() {
	d.leases = lease.New(lease.Options{
		Store: d.Store, Cache: d.Cache, Client: d.Client, Own: d.Identities.Own, CredentialOf: d.credentialOf, Log: d.Log,
	})
	d.Pool.Subscribe(func(change upstream.Change) { d.leases.SetOnline(change.Online) })
}

// credentialOf returns the credential that the caller's own requests go upstream with.
func (d *daemon) credentialOf(call *request.Call) upstream.Credential {
	credential := d.Identities.Caller(call.HTTP.TLS, call.HTTP.Header).Credential
	if credential.Token != "" {
		credential.Identity = call.Identity
	}
	return credential
}

// purgeLeases erases the local Leases that a filter picks. They belong to no one user or client, so a filter that names
// one of those picks none.
func (d *daemon) purgeLeases(filter admin.Filter) {
	d.leases.Forget(func(key types.NamespacedName) bool {
		return filter.Matches(admin.View{Resource: "leases.coordination.k8s.io", Namespace: key.Namespace, Name: key.Name})
	})
}
