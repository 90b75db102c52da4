package cache

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/selector"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// UnknownError says why the cache cannot prove an answer.
type UnknownError string

func (e UnknownError) Error() string { return string(e) }

const (
	errNeverStored UnknownError = "it was never stored for this caller"
	errDamaged     UnknownError = "the stored copy is damaged"
	errOutdated    UnknownError = "the stored copy is known to be out of date"
	// ErrVersion means that the query is stored, but not at the version asked for.
	ErrVersion UnknownError = "what is stored is not at the resourceVersion asked for"
)

// ConflictReason begins the UnknownError of a list that the collector has refused.
const ConflictReason = "it was not stored, because it conflicts with this client's claim on "

// Read is a question to the cache.
type Read struct {
	Query request.Query
	// NotOlderThan is the least version that will do. With Exact, it is the only one.
	NotOlderThan wire.RV
	Exact        bool
	// Get is set when only the object matters, and not the version of a list around it.
	Get bool
	// After, for a list's later page, is the key up to which Scan may leave items out.
	After string
}

// Answer is a proven answer. It is valid only inside the function that is given it.
type Answer struct {
	// Form is that of the items, which may say more than the form asked for.
	Form        request.Form
	RESTMapping RESTMapping
	// Encoding is one that upstream has served the resource in.
	Encoding wire.Encoding
	// The items were the same from Since to RV.
	Since, RV wire.RV
	Columns   []byte
	Confirmed time.Time
	// Scan visits the items in list order. They are the whole answer only if it returns nil.
	Scan func(visit func(key []byte, item wire.Item) error) error
	// Measure, if set, says what Scan is expected to give. Scan can still fail.
	Measure *store.Measure
}

// source is a view that may hold an answer, as one read transaction has it.
type source struct {
	view *view
	*snapshot
}

func (s source) query() request.Query { return s.view.key.Query }

// Read calls answer with the best source that proves the query's result. If
// answer returns an UnknownError, having sent nothing, the next source is tried.
func (c *Cache) Read(client Client, read Read, answer func(*Answer) error) error {
	views, shape, single, miss := c.candidates(client, read.Query)
	if len(views) == 0 {
		return miss
	}
	err := c.store.Read(func(tx *store.Tx) error {
		r := reading{cache: c, client: client, tx: tx, Read: read, shape: shape, answer: answer, miss: miss}
		r.load(views)
		if single {
			return r.one()
		}
		return r.many()
	})
	if errors.Is(err, store.ErrDamaged) {
		return errDamaged
	}
	return err
}

// Object returns a copy of one whole object. An absence that is proven is no error.
func (c *Cache) Object(client Client, query request.Query) (item wire.Item, found bool, err error) {
	err = c.Read(client, Read{Query: query.In(request.Whole), Get: true}, func(answer *Answer) error {
		return answer.Scan(func(_ []byte, stored wire.Item) error {
			item, found = stored.Clone(), true
			return nil
		})
	})
	return item, found, err
}

// candidates returns the views that could bear on the query, and the error to give if none does.
func (c *Cache) candidates(client Client, query request.Query) (views []*view, shape RESTMapping, single bool, miss UnknownError) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := Key{client.Identity, query}
	shape, single, miss = c.shapes[query.Resource], c.isSingle(query), errNeverStored
	if marker := c.views[key.in(request.Whole)]; marker != nil && marker.use.Denied != "" {
		return nil, shape, single, UnknownError(marker.use.Denied)
	}
	if rival := c.collector.rival(client, query); rival != "" && !single {
		miss = UnknownError(ConflictReason + rival)
	} else if !c.policy.Stores(query.Resource.String()) {
		miss = "the cache policy says never to store this resource"
	}
	consider := func(v *view) {
		if v == nil || v.stored == nil {
			return
		}
		if v.use.Denied != "" {
			miss = UnknownError(v.use.Denied)
			return
		}
		views = append(views, v)
	}
	if query.Name != "" {
		for _, form := range request.Forms {
			consider(c.views[key.in(form)])
		}
	}
	for _, v := range c.lists[key.family()] {
		own := v.key.Query
		if single && (own.Namespace == "" || own.Namespace == query.Namespace) || selector.Covers(own, query) {
			consider(v)
		}
	}
	return views, shape, single, miss
}

// reading is one Read in progress.
type reading struct {
	Read
	cache   *Cache
	client  Client
	tx      *store.Tx
	shape   RESTMapping
	answer  func(*Answer) error
	sources []source
	miss    UnknownError
}

func (r *reading) load(views []*view) {
	for _, v := range views {
		h, found, err := headers.GetMemoized(r.tx, v.row, &v.read)
		switch {
		case err != nil || !found:
			r.cache.damaged(v)
			r.miss = errDamaged
		case h.Snapshot == nil:
		// Without versions there is no telling that upstream filters as the API server does.
		case h.Snapshot.RV != 0 || v.key.Query.In(r.Query.Form) == r.Query:
			r.sources = append(r.sources, source{v, h.Snapshot})
		}
	}
	if superseded := func(s source) bool { return s.Superseded }; slices.ContainsFunc(r.sources, func(s source) bool { return !superseded(s) }) {
		r.sources = slices.DeleteFunc(r.sources, superseded)
	}
	// A stored Table has columns that no other form can supply.
	rank := func(s source) bool { return r.Query.Form.IsTable() && s.query().Form == r.Query.Form }
	slices.SortStableFunc(r.sources, func(a, b source) int {
		return cmp.Or(compareBool(rank(b), rank(a)), cmp.Compare(b.RV, a.RV), compareBool(b.query() == r.Query, a.query() == r.Query))
	})
}

func compareBool(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	}
	return -1
}

// converts reports whether items in one form can be shown in another.
func converts(from, to request.Form) bool {
	return from == to || from == request.Whole || from == request.Metadata && to == request.Table
}

func (r *reading) many() error {
	for _, s := range r.sources {
		filter, ok := selector.NewFilter(s.query(), r.Query, r.shape.Scope == Namespaced)
		if !ok || !converts(s.query().Form, r.Query.Form) {
			continue
		}
		answer := r.newAnswer(s, s.Since, func(visit func([]byte, wire.Item) error) error {
			return r.scan(s, func(key []byte, item wire.Item) error {
				if keep, err := filter.Keeps(item); err != nil {
					return UnknownError("a stored object cannot be decoded to apply the selector")
				} else if !keep {
					return nil
				}
				return visit(key, item)
			})
		})
		if measure, known := s.Items.Measure(r.tx); known && filter.KeepsAll() && r.After == "" {
			answer.Measure = &measure
		}
		if done, err := r.offer(s, answer); done {
			return err
		}
	}
	return r.miss
}

func (r *reading) scan(s source, visit func([]byte, wire.Item) error) error {
	if r.After != "" {
		return s.Items.ScanAfter(r.tx, r.After, visit)
	}
	return s.Items.Scan(r.tx, visit)
}

func (r *reading) newAnswer(s source, since wire.RV, scan func(func([]byte, wire.Item) error) error) *Answer {
	return &Answer{
		Form: s.query().Form, RESTMapping: r.shape, Encoding: s.Encoding,
		Since: since, RV: s.RV, Columns: s.Columns, Confirmed: s.Confirmed, Scan: scan,
	}
}

// offer puts one source to the caller, and reports whether that settled the read.
func (r *reading) offer(s source, a *Answer) (bool, error) {
	if s.RV < r.NotOlderThan || r.Exact && (a.Since > r.NotOlderThan || s.Approximate) {
		r.miss = ErrVersion
		return false, nil
	}
	if r.Exact {
		a.RV = r.NotOlderThan
	}
	err := r.answer(a)
	switch {
	case errors.Is(err, store.ErrDamaged):
		r.cache.damaged(s.view)
		r.miss = errDamaged
	case errors.As(err, &r.miss):
	default:
		r.cache.mu.Lock()
		defer r.cache.mu.Unlock()
		if !r.client.background {
			r.cache.touch(s.view)
		}
		return true, err
	}
	return false, nil
}
