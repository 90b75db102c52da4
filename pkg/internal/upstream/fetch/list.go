package fetch

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// ForQuery returns the consistent list of a query, in the given encoding where upstream has it.
func ForQuery(credential upstream.Credential, query request.Query, encoding wire.Encoding) Request {
	r := Request{Credential: credential, Path: query.Path(), Query: url.Values{}, Accept: accept(query.Form, encoding, "List")}
	if selector := query.FieldSelector(); selector != "" {
		r.Query.Set("fieldSelector", selector)
	}
	if query.Labels != "" {
		r.Query.Set("labelSelector", query.Labels)
	}
	if query.Form == request.TableWithObjects {
		r.Query.Set("includeObject", "Object")
	}
	return r
}

// ForObject returns the GET of a query's one object.
func ForObject(credential upstream.Credential, query request.Query, encoding wire.Encoding) Request {
	r := ForQuery(credential, query, encoding)
	r.Query.Del("fieldSelector")
	r.Path, r.Accept = r.Path+"/"+query.Name, accept(query.Form, encoding, "")
	return r
}

// ForWatch returns a watch of a query from a version.
func ForWatch(credential upstream.Credential, query request.Query, encoding wire.Encoding, from wire.RV, lasting time.Duration) Request {
	r := ForQuery(credential, query, encoding)
	r.Accept = accept(query.Form, encoding, "")
	r.Query.Set("watch", "true")
	r.Query.Set("timeoutSeconds", strconv.Itoa(int(lasting.Seconds())))
	r.WatchFor = lasting
	r.Query.Set("resourceVersion", from.String())
	return r
}

func accept(form request.Form, encoding wire.Encoding, suffix string) string {
	as := ""
	switch {
	case form.IsTable():
		as, encoding = ";g=meta.k8s.io;v=v1;as=Table", wire.JSON
	case form == request.Metadata:
		as = ";g=meta.k8s.io;v=v1;as=PartialObjectMetadata" + suffix
	}
	if encoding == wire.Protobuf {
		return wire.MediaProtobuf + as + "," + wire.MediaJSON + as
	}
	return wire.MediaJSON + as
}

// Page reads one page of a list. Each item is valid only during its visit.
func (c Client) Page(ctx context.Context, r Request, limit int, token string, visit func(wire.Item) error) (head wire.ListHead, err error) {
	r.Query.Set("limit", strconv.Itoa(limit))
	if r.Query.Del("continue"); token != "" {
		r.Query.Set("continue", token)
	}
	err = c.Stream(ctx, r, func(header http.Header, body io.Reader) error {
		encoding, ok := wire.EncodingOf(header.Get("Content-Type"))
		if !ok {
			return wire.ErrMalformed
		}
		list := wire.NewListReader(encoding, body)
		for {
			item, err := list.Next()
			if errors.Is(err, io.EOF) {
				head = list.Head
				return nil
			}
			if err == nil {
				err = visit(item)
			}
			if err != nil {
				return err
			}
		}
	})
	return head, err
}

// pageSize keeps each page within the API server's minute, even on a slow link.
const pageSize = 500

// List reads every page, and returns the head of the last.
func (c Client) List(ctx context.Context, r Request, visit func(wire.Item) error) (head wire.ListHead, err error) {
	for {
		if head, err = c.Page(ctx, r, pageSize, head.Continue, visit); err != nil || head.Continue == "" {
			return head, err
		}
	}
}

// CurrentRV returns upstream's version of a query, from a consistent list of at most one item.
func (c Client) CurrentRV(ctx context.Context, credential upstream.Credential, query request.Query) (wire.RV, error) {
	list := ForQuery(credential, query.In(request.Metadata), wire.Protobuf)
	if !strings.Contains(query.FieldSelector(), request.NameField+"=") {
		// Even one item's metadata can be tens of kilobytes.
		list.Query.Set("fieldSelector", strings.TrimPrefix(query.Fields+","+request.NameField+"=holdfast-version-probe", ","))
	}
	head, err := c.Page(ctx, list, 1, "", func(wire.Item) error { return nil })
	rv, _ := wire.ParseRV(head.RV)
	return rv, err
}
