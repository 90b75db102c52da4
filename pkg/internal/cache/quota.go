package cache

import (
	"math"
	"sync"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	maxNodeRows        = 20_000
	maxPodRows         = 10_000
	maxRowsPerIdentity = 2_000
	// rowBytes is about what a view's header, or a claim on it, takes on disk. A long selector counts as more rows.
	rowBytes = 1 << 10
	// evictAbove is the fraction of a share from which its least used views make way.
	evictAbove = 0.9
)

// amount is what views take. Its bytes include its rows.
type amount struct {
	rows  int
	bytes int64
}

func rows(n int) amount { return amount{n, int64(n) * rowBytes} }

func (a amount) plus(b amount) amount  { return amount{a.rows + b.rows, a.bytes + b.bytes} }
func (a amount) minus(b amount) amount { return amount{a.rows - b.rows, a.bytes - b.bytes} }

func (a amount) nearlyFills(limit amount) bool {
	return float64(a.rows) > evictAbove*float64(limit.rows) || float64(a.bytes) > evictAbove*float64(limit.bytes)
}

// account is who a view is charged to.
type account struct {
	identity string
	isNode   bool
}

// quota shares the budget out. The node's own identities may use all of it. All others, which are mostly pods, get half
// of it together and a quarter each.
//
// The budget is half of the file's limit, since bbolt's pages can be as little as half full. It shrinks if the file
// fills up all the same, as it can with rows that are no views' or with many small values.
type quota struct {
	maxFileSize int64
	// onePod and allPods are the shares of the identities that are not the node's.
	onePod, allPods amount

	mu         sync.Mutex
	node, pods amount
	identities map[string]amount
	budget     int64
	// diskBudget is what would fit on a disk that is smaller than the limit. It leaves a quarter of that disk, which only
	// criticalDiskBudget includes. These two stop growth, but evict nothing by themselves: the disk may be full only for
	// a moment.
	diskBudget, criticalDiskBudget int64
}

func newQuota(maxFileSize int64) *quota {
	share := func(maxRows int, bytes int64) amount {
		return amount{int(min(int64(maxRows), bytes/4/rowBytes)), bytes}
	}
	return &quota{
		maxFileSize: maxFileSize, identities: map[string]amount{},
		onePod: share(maxRowsPerIdentity, maxFileSize/8), allPods: share(maxPodRows, maxFileSize/4),
	}
}

// setSpace sets the budgets from a measurement of the file.
func (q *quota) setSpace(space store.Space) {
	q.mu.Lock()
	defer q.mu.Unlock()
	upTo := func(fileBytes int64) int64 { return q.total() + (fileBytes-space.Used)/2 }
	// The last quarter takes the pages of the open transaction, and the rows that are written without asking.
	q.budget = min(q.maxFileSize/2, upTo(q.maxFileSize/4*3))
	q.diskBudget, q.criticalDiskBudget = upTo(space.Capacity/4*3), upTo(space.Capacity)
}

func (q *quota) total() int64 { return q.node.bytes + q.pods.bytes }

func (q *quota) add(a account, extra amount) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if a.isNode {
		q.node = q.node.plus(extra)
	} else {
		q.pods = q.pods.plus(extra)
	}
	q.identities[a.identity] = q.identities[a.identity].plus(extra)
	if q.identities[a.identity].rows == 0 {
		delete(q.identities, a.identity)
	}
}

// hasRows reports whether the account may have n more rows. They are admitted even to a cache whose bytes are all
// taken, so that a view which does not fit is on record.
func (q *quota) hasRows(a account, n int) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if a.isNode {
		return q.node.rows+n <= maxNodeRows
	}
	return q.identities[a.identity].rows+n <= q.onePod.rows && q.pods.rows+n <= q.allPods.rows
}

// room is how many more bytes an account may store. Evicting other accounts' views adds to inCache.
type room struct{ inShare, inCache int64 }

func (r room) fits(bytes int64) bool { return bytes <= 0 || bytes <= min(r.inShare, r.inCache) }

func (q *quota) room(a account, priority Priority) room {
	q.mu.Lock()
	defer q.mu.Unlock()
	disk := q.diskBudget
	if priority >= PriorityCritical {
		disk = q.criticalDiskBudget
	}
	r := room{inShare: math.MaxInt64, inCache: min(q.budget, disk) - q.total()}
	if !a.isNode {
		r.inShare = min(q.onePod.bytes-q.identities[a.identity].bytes, q.allPods.bytes-q.pods.bytes)
	}
	return r
}

// isNearlyFull reports whether the cache, or any share that the account draws on, is.
func (q *quota) isNearlyFull(a account) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if (amount{q.node.rows, q.total()}).nearlyFills(amount{maxNodeRows, q.budget}) {
		return true
	}
	return !a.isNode && (q.pods.nearlyFills(q.allPods) || q.identities[a.identity].nearlyFills(q.onePod))
}

// isOverBudget allows for the rows that hasRows lets pods add to a full cache.
func (q *quota) isOverBudget() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.total() > q.budget+rows(q.allPods.rows).bytes
}

// hasFilledOwnShare reports whether a pod's identity has nearly filled the share that it has to itself.
func (q *quota) hasFilledOwnShare(a account) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !a.isNode && q.identities[a.identity].nearlyFills(q.onePod)
}

// rowsFor returns how many rows a view's header, or a claim on it, counts as.
func rowsFor(query request.Query) int {
	return 1 + (len(query.Namespace)+len(query.Name)+len(query.Labels)+len(query.Fields))/rowBytes
}

// charge brings the quota up to date with what the view takes, or is about to. It needs the lock.
func (f *family) charge(v *view) {
	var cost amount
	if !v.removed {
		cost = rows(rowsFor(v.key.Query) * (1 + countClaims(f, v.key.Query)))
		// A list that is being staged will replace the items, so the two are not added up.
		cost.bytes += max(v.itemBytes, v.stagedBytes())
	}
	if cost != v.charged {
		f.catalog.quota.add(v.account(), cost.minus(v.charged))
		v.charged = cost
	}
}

func (v *view) stagedBytes() (total int64) {
	for _, bytes := range v.staged {
		total += bytes
	}
	return total
}
