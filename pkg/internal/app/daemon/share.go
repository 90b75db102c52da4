package daemon

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/share"
	"github.com/holdfast-edge/holdfast/pkg/internal/proxy"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

func (d *daemon) newHub() *share.Hub {
	return share.New(share.Options{
		Cache: d.Cache, Client: d.Client, Credential: d.Identities.Credential, NodeName: d.NodeName, Log: d.Log,
	})
}

// sharer implements proxy.Sharer, since node may not import proxy.
type sharer struct{ *share.Hub }

func (s sharer) Subscribe(call *request.Call, credential upstream.Credential, stop func(error)) proxy.SharedRead {
	if subscriber := s.Hub.Subscribe(call, credential, stop); subscriber != nil {
		return subscriber
	}
	return nil
}
