package cache

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/columns"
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

// Read is a request to the cache.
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
	Measure *Measure

	watch watchSource
}

// source is a view that may hold an answer, as one read transaction has it.
type source struct {
	view *view
	// holder has the snapshot. It is the view itself, or the shared view that its grant leads to.
	holder *view
	*snapshot
}

// query is what the source may answer, and held what its items are the answer to.
func (s source) query() request.Query { return s.view.key.Query }
func (s source) held() request.Query  { return s.holder.key.Query }

// Read calls answer with the best source that proves the query's result. If
// answer returns an UnknownError, having sent nothing, the next source is tried.
func (c *Cache) Read(client Client, read Read, answer func(*Answer) error) error {
	mapping := c.RESTMapping(read.Query.Resource)
	single := mapping.isSingle(read.Query)
	sources, grants, miss := c.findViews(client, read.Query, single)
	for v, g := range grants {
		if shared := c.catalog.sharedView(g); shared != nil {
			sources = append(sources, source{view: v, holder: shared})
		}
	}
	if len(sources) == 0 {
		return miss
	}
	err := c.store.Read(func(tx *store.Tx) error {
		r := reading{cache: c, client: client, tx: tx, Read: read, mapping: mapping, answer: answer, miss: miss}
		r.load(sources)
		if single {
			return r.object()
		}
		return r.list()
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

// findViews returns the views that could bear on the query, by their own snapshots or by their grants, and the error to
// give if none answers it.
func (c *Cache) findViews(
	client Client, query request.Query, single bool,
) (sources []source, grants map[*view]*grant, miss UnknownError) {
	f := c.catalog.lock(client.Identity, query.Resource)
	defer f.unlock()
	if reason := c.deniedReason(f, query); reason != "" {
		return nil, nil, UnknownError(reason)
	}
	miss = errNeverStored
	if conflicting := c.collector.conflictingClaim(f, client, query); conflicting != "" && !single {
		miss = UnknownError(ConflictReason + conflicting)
	} else if !c.Policy().Stores(query.Resource.String()) {
		miss = "the cache policy says never to store this resource"
	}
	consider := func(v *view) {
		if v == nil || v.stored == nil && v.use.Grant == nil {
			return
		}
		if v.use.Denied != "" {
			miss = UnknownError(v.use.Denied)
			return
		}
		if v.stored != nil {
			sources = append(sources, source{view: v, holder: v})
		}
		if g := f.validGrant(v); g != nil {
			if grants == nil {
				grants = map[*view]*grant{}
			}
			grants[v] = g
		}
	}
	if query.Name != "" {
		for _, form := range request.Forms {
			consider(f.views[query.In(form)])
		}
	}
	for _, v := range f.lists {
		own := v.key.Query
		if single && (own.Namespace == "" || own.Namespace == query.Namespace) || selector.Covers(own, query) {
			consider(v)
		}
	}
	return sources, grants, miss
}

// reading is one Read in progress.
type reading struct {
	Read
	cache   *Cache
	client  Client
	tx      *store.Tx
	mapping RESTMapping
	answer  func(*Answer) error
	sources []source
	miss    UnknownError
}

// load reads the views' snapshots, and puts the best source first.
func (r *reading) load(sources []source) {
	for _, s := range sources {
		var err error
		s.snapshot, err = s.holder.readSnapshot(r.tx)
		switch {
		case err != nil:
			r.cache.catalog.reportDamage(s.holder)
			r.miss = errDamaged
		case s.snapshot == nil:
		// An API that gives no versions may not filter as kube-apiserver does, so its views answer only their own query.
		case s.RV != 0 || s.query().In(r.Query.Form) == r.Query:
			r.sources = append(r.sources, s)
		}
	}
	if slices.ContainsFunc(r.sources, func(s source) bool { return !s.Superseded }) {
		r.sources = slices.DeleteFunc(r.sources, func(s source) bool { return s.Superseded })
	}
	// A stored Table has columns that no other form can supply, except whole objects of the common kinds.
	printable := columns.Has(wire.Type{APIVersion: r.Query.Resource.APIVersion(), Kind: r.mapping.Kind})
	hasColumns := func(s source) bool {
		form := s.query().Form
		return r.Query.Form.IsTable() && (form == r.Query.Form || form == request.Whole && printable)
	}
	slices.SortStableFunc(r.sources, func(a, b source) int {
		return cmp.Or(
			compareBool(hasColumns(b), hasColumns(a)),
			cmp.Compare(b.RV, a.RV),
			compareBool(b.query() == r.Query, a.query() == r.Query))
	})
}

// compareBool puts false before true.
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

func (r *reading) list() error {
	for _, s := range r.sources {
		filter, ok := selector.NewFilter(s.held(), r.Query, r.mapping.Scope == Namespaced)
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
		if filter.KeepsAll() && r.After == "" {
			answer.Measure = s.Items.measure(r.tx)
		}
		done, err := r.offer(s, answer)
		if done {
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
		Form: s.query().Form, RESTMapping: r.mapping, Encoding: s.Encoding,
		Since: since, RV: s.RV, Columns: s.Columns, Confirmed: s.Confirmed, Scan: scan,
		watch: watchSource{r, s, scan},
	}
}

// offer gives one source's answer to the caller, and reports whether that has ended the read.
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
		r.cache.catalog.reportDamage(s.holder)
		r.miss = errDamaged
	case errors.As(err, &r.miss):
	default:
		if !r.client.background {
			s.view.update(func(f *family) {
				f.touch(s.view)
				f.markRead(s.view)
			})
		}
		return true, err
	}
	return false, nil
}
