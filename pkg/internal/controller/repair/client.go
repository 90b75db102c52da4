package repair

import (
	"context"
	"io"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

// Client is the part of fetch.Client that the controller uses.
type Client interface {
	Stream(ctx context.Context, r fetch.Request, read func(http.Header, io.Reader) error) error
	Object(ctx context.Context, r fetch.Request) (wire.Object, error)
	List(ctx context.Context, r fetch.Request, visit func(wire.Item) error) (wire.ListHead, error)
	Page(ctx context.Context, r fetch.Request, limit int, next string, visit func(wire.Item) error) (wire.ListHead, error)
	CurrentRV(ctx context.Context, credential upstream.Credential, query request.Query) (wire.RV, error)
	NewPager(r fetch.Request) Pager
}

// Pager is fetch.Pager's Run. Each run is given a credential, since a token may rotate between two of them.
type Pager func(ctx context.Context, credential upstream.Credential, visit func(wire.Item) error) (wire.ListHead, error)

// FetchClient makes a Client of a fetch.Client.
type FetchClient struct{ fetch.Client }

// NewPager implements Client.
func (c FetchClient) NewPager(r fetch.Request) Pager {
	pager := c.Client.NewPager(r)
	return func(ctx context.Context, credential upstream.Credential, visit func(wire.Item) error) (wire.ListHead, error) {
		pager.Request.Credential = credential
		return pager.Run(ctx, visit)
	}
}
