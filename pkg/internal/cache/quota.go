package cache

import "sync"

const (
	maxNodeViews        = 20_000
	maxPodViews         = 10_000
	maxViewsPerIdentity = 2_000
	// evictAbove is the fraction of a share from which its least used views make way.
	evictAbove = 0.9
)

type amount struct {
	views int
	bytes int64
}

// oneView is about what a view takes on disk beside its items.
var oneView = amount{views: 1, bytes: 600}

func (a amount) plus(b amount) amount { return amount{a.views + b.views, a.bytes + b.bytes} }

func (a amount) fractionOf(limit amount) float64 {
	return max(float64(a.views)/float64(limit.views), float64(a.bytes)/float64(limit.bytes))
}

// account is who a view is charged to.
type account struct {
	identity string
	isNode   bool
}

// quota shares the budget out. The node's own identities may use all of it, and push the others out. All others, which
// are mostly pods, get half of it together and a quarter each. A request takes its lock only to add a view.
type quota struct {
	budget int64

	mu         sync.Mutex
	node, pods amount
	identities map[string]amount
}

func newQuota(budget int64) *quota { return &quota{budget: budget, identities: map[string]amount{}} }

func (q *quota) add(a account, extra amount) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.addLocked(a, extra)
}

func (q *quota) addLocked(a account, extra amount) {
	if a.isNode {
		q.node = q.node.plus(extra)
	} else {
		q.pods = q.pods.plus(extra)
	}
	q.identities[a.identity] = q.identities[a.identity].plus(extra)
	if q.identities[a.identity].views == 0 {
		delete(q.identities, a.identity)
	}
}

// reserveView charges for a new view, if there is room for one.
func (q *quota) reserveView(a account) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.fullness(a, oneView) > 1 {
		return false
	}
	q.addLocked(a, oneView)
	return true
}

func (q *quota) hasRoom(a account, bytes int64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.fullness(a, amount{bytes: bytes}) <= 1
}

func (q *quota) isNearlyFull(a account) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.fullness(a, amount{}) > evictAbove || q.node.bytes+q.pods.bytes > q.budget
}

func (q *quota) isOverBudget() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.node.bytes+q.pods.bytes > q.budget
}

// hasFilledOwnShare reports whether a pod's identity has nearly filled the share that it has to itself.
func (q *quota) hasFilledOwnShare(a account) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return !a.isNode && q.ownFullness(a, amount{}) > evictAbove
}

// fullness returns how full the account's tightest share would be with extra added. It needs the lock.
func (q *quota) fullness(a account, extra amount) float64 {
	if a.isNode {
		return q.node.plus(extra).fractionOf(amount{maxNodeViews, q.budget})
	}
	shared := amount{maxPodViews, max(1, min(q.budget/2, q.budget-q.node.bytes))}
	return max(q.ownFullness(a, extra), q.pods.plus(extra).fractionOf(shared))
}

func (q *quota) ownFullness(a account, extra amount) float64 {
	return q.identities[a.identity].plus(extra).fractionOf(amount{maxViewsPerIdentity, q.budget / 4})
}
