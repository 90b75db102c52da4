package fetch

import (
	"net/url"
	"strconv"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
)

// ForQuery returns the consistent list of a query, in the given encoding where upstream has it.
func ForQuery(credential upstream.Credential, query request.Query, encoding wire.Encoding) Request {
	r := Request{Credential: credential, Path: query.Path(), Query: url.Values{}}
	r.Accept = accept(query.Form, encoding, "List")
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

// ForWatch returns a watch of a query from a resourceVersion.
func ForWatch(
	credential upstream.Credential, query request.Query, encoding wire.Encoding, from wire.RV, timeout time.Duration,
) Request {
	r := ForQuery(credential, query, encoding)
	r.Accept = accept(query.Form, encoding, "")
	r.Query.Set("watch", "true")
	r.Query.Set("timeoutSeconds", strconv.Itoa(int(timeout.Seconds())))
	r.WatchFor = timeout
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
