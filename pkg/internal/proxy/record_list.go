package proxy

import (
	"errors"
	"io"
	"net/http"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var errNotStored = errors.New("the list is not stored")

// recordFailure stores a 403 or a 404 to a list or a watch.
func (x *exchange) recordFailure(code int) {
	switch code {
	case http.StatusForbidden:
		x.proxy.Cache.Forbid(x.client(), x.Query, request.List)
	case http.StatusNotFound:
		x.proxy.Cache.ResourceGone(x.Identity, x.Query)
	}
}

// recordList splits the list into its items while it passes through byte for byte.
func (x *exchange) recordList(a *answer) error {
	encoding, parsable := a.encoding()
	// A list with a limit and a version is exact only by default, and informers relist that way.
	historical := x.Exact && x.HTTP.URL.Query().Has("resourceVersionMatch")
	switch {
	case a.code != http.StatusOK:
		x.recordFailure(a.code)
	case !parsable || historical:
		x.proxy.Cache.Allow(x.Identity, x.Query)
	default:
		a.tap = func(body io.Reader) {
			p := listPage{exchange: x, encoding: encoding}
			switch err := p.record(a.header, endsWithClient{body}); {
			case err == nil || p.page == nil:
			case errors.Is(err, errNotStored):
				p.page.Abandon()
			default:
				p.page.CutOff()
			}
		}
	}
	return nil
}

// endsWithClient takes the client's leaving for the end of the body. It may have left because it had every byte, and
// the parser can tell whether the list is whole.
type endsWithClient struct{ io.Reader }

func (r endsWithClient) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if errors.Is(err, errClientLeft) {
		err = io.EOF
	}
	return n, err
}

// listPage records one response of a list, which may have more.
type listPage struct {
	*exchange
	encoding wire.Encoding
	page     *cache.Page
	form     request.Form
}

func (p *listPage) record(header http.Header, body io.Reader) error {
	plain, err := fetch.Decompressed(header, body)
	if err != nil {
		return err
	}
	items := wire.NewListReader(p.encoding, plain)
	for {
		item, err := items.Next()
		if errors.Is(err, io.EOF) {
			return p.end(items.Head)
		}
		if err == nil && p.page == nil {
			err = p.begin(items.Head)
		}
		if err == nil {
			err = p.page.Add(item)
		}
		if err != nil {
			return err
		}
	}
}

// begin runs at the first item, by when the list has shown its form.
func (p *listPage) begin(head wire.ListHead) error {
	form, ok := p.FormOf(head.Type)
	if !ok {
		return errNotStored
	}
	p.form = form
	p.page = p.proxy.Cache.BeginPage(p.client(), p.Query.In(form), p.encoding, p.Continue)
	if p.page == nil {
		return errNotStored
	}
	return nil
}

func (p *listPage) end(head wire.ListHead) error {
	if p.page == nil {
		if err := p.begin(head); err != nil {
			return err
		}
	}
	// JSON may name its kind again after the items.
	if form, ok := p.FormOf(head.Type); !ok || form != p.form {
		return errNotStored
	}
	p.page.End(head)
	return nil
}
