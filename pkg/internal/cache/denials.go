package cache

import (
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
)

// forbidden is stored in headers and compared when they are loaded, so its text is part of the format.
const forbidden = "the API server refused it to this caller"

// denials ends offline access to what upstream has refused. A denial is kept in the header of each view that could
// answer the refused query. One name gets a view even if that stores nothing, since any list may hold the object.
type denials struct{ catalog *catalog }

// Forbid ends a client's offline access to a query that upstream answered with a 403. A caller who may not make a list
// may not make a wider one either, so those are denied too.
func (d denials) Forbid(client Client, query request.Query, verb request.Verb) {
	f := d.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	// Reads in every form check the view of whole objects. If there is no room for that, the lists must be denied.
	isMarked := query.Name != "" && f.open(client, query.In(request.Whole)) != nil
	d.setInEveryForm(f, query, forbidden)
	if isMarked && verb == request.Get {
		return
	}
	for _, v := range f.lists {
		if query.Name != "" && !isMarked || selector.Covers(v.key.Query, query) {
			d.set(f, v, forbidden)
		}
	}
}

// Allow notes that upstream has answered a client's read.
func (d denials) Allow(identity string, query request.Query) {
	f := d.catalog.lock(identity, query.Resource)
	defer f.unlock()
	d.allow(f, query)
}

func (d denials) allow(f *family, query request.Query) { d.setInEveryForm(f, query, "") }

// deniedReason returns why the query must not be answered from any view, or "".
func (denials) deniedReason(f *family, query request.Query) string {
	if marker := f.views[query.In(request.Whole)]; marker != nil {
		return marker.use.Denied
	}
	return ""
}

func (d denials) setInEveryForm(f *family, query request.Query, reason string) {
	for _, form := range request.Forms {
		if v := f.views[query.In(form)]; v != nil {
			d.set(f, v, reason)
		}
	}
}

func (d denials) set(f *family, v *view, reason string) {
	if v.use.Denied == reason {
		return
	}
	v.use.Denied = reason
	d.catalog.history.Forget(v)
	d.catalog.store.EnqueueWithRetry(saveHeader{view: v, urgent: true})
	if reason == "" && v.state.isStale() {
		// A denied view is not repaired, so the earlier request was ignored.
		f.requestRepair(v)
	}
}
