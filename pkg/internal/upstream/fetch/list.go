package fetch

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// Page reads one page of a list. Each item is valid only during its visit.
func (c Client) Page(
	ctx context.Context, r Request, limit int, continueToken string, visit func(wire.Item) error,
) (head wire.ListHead, err error) {
	err = c.openPage(ctx, r, limit, continueToken, func(list *wire.ListReader) error {
		defer func() { head = list.Head }()
		return eachItem(list, visit)
	})
	return head, err
}

func (c Client) openPage(
	ctx context.Context, r Request, limit int, continueToken string, read func(*wire.ListReader) error,
) error {
	r.Query = cloneQuery(r.Query)
	r.Query.Set("limit", strconv.Itoa(limit))
	r.Query.Del("continue")
	if continueToken != "" {
		r.Query.Set("continue", continueToken)
		r.Query.Del("resourceVersion")
		r.Query.Del("resourceVersionMatch")
	}
	return c.Stream(ctx, r, func(header http.Header, body io.Reader) error {
		encoding, ok := wire.EncodingOf(header.Get("Content-Type"))
		if !ok {
			return wire.ErrMalformed
		}
		return read(wire.NewListReader(encoding, body))
	})
}

func cloneQuery(query url.Values) url.Values {
	clone := url.Values{}
	maps.Copy(clone, query)
	return clone
}

func eachItem(list *wire.ListReader, visit func(wire.Item) error) error {
	for {
		item, err := list.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(item)
		}
		if err != nil {
			return err
		}
	}
}

// List reads every page, and returns the head of the last.
func (c Client) List(ctx context.Context, r Request, visit func(wire.Item) error) (wire.ListHead, error) {
	return c.NewPager(r).Run(ctx, visit)
}

// CurrentRV returns upstream's resourceVersion of a query, from a consistent list of at most one item.
func (c Client) CurrentRV(ctx context.Context, credential upstream.Credential, query request.Query) (wire.RV, error) {
	list := ForQuery(credential, query.In(request.Metadata), wire.Protobuf)
	if !strings.Contains(query.FieldSelector(), request.NameField+"=") {
		// Select a name that nothing has, since even one item's metadata can be tens of kilobytes.
		selector := query.Fields + "," + request.NameField + "=holdfast-version-probe"
		list.Query.Set("fieldSelector", strings.TrimPrefix(selector, ","))
	}
	head, err := c.Page(ctx, list, 1, "", func(wire.Item) error { return nil })
	rv, _ := wire.ParseRV(head.RV)
	return rv, err
}
