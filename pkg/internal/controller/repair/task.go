package repair

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/cache/replay"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/workload"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// clientHeadStart delays a task a little, because the view's own client is often about to list anyway.
	clientHeadStart = 50 * time.Millisecond
	// diskCheckEvery is how often a task looks whether a failing disk works again, which costs the link nothing.
	diskCheckEvery = 2 * time.Second
)

type job int

const (
	// catchUp is where every repair of a stale view begins. It hands over to relist if a watch is not enough.
	catchUp job = iota
	relist
	fetchMapping
	verify
	checkRestore
	fetchDocument
)

// repairs reports whether the job is asked for by the state of a view, and so may be asked for again as soon as it has
// succeeded.
func (j job) repairs() bool { return j == catchUp || j == relist || j == fetchMapping }

// task is one entry of a work queue.
type task struct {
	job job
	// key is a view's. For fetchDocument it has only the identity.
	key      cache.Key
	document replay.DocumentKey
	// isNode is set for the node's own identities, and isSingle for a view of one object.
	isNode, isSingle bool
	// isMissing is set for a view of one object that has no snapshot at all.
	isMissing bool
}

func taskFor(j job, entry cache.Entry) task {
	return task{
		job: j, key: entry.Key, isNode: entry.Client.IsNodeIdentity, isSingle: entry.Single,
		isMissing: entry.Single && !entry.Stored,
	}
}

// mendsPodList reports whether the task repairs the list from which kubelet learns which pods to keep.
func (t task) mendsPodList() bool {
	_, isPodList := workload.NodeNameOf(t.key.Query)
	return isPodList && t.isNode && (t.job == catchUp || t.job == relist)
}

// attempt is one try of a task.
type attempt struct {
	task
	credential upstream.Credential
	// failures is how many tries in a row have failed before this one.
	failures int
	// bytes is what this try has fetched, before compression. The task's back-off grows with it.
	bytes int64
}

func (a *attempt) count(item wire.Item) { a.bytes += int64(len(item.Raw)) }

type countingReader struct {
	io.Reader
	total *int64
}

func (r countingReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	*r.total += int64(n)
	return n, err
}

var (
	errNothingToDo = errors.New("the task is no longer needed")
	errPark        = errors.New("waiting for the link or for a credential")
	errRejected    = errors.New("upstream has rejected the token")
	errDiskFailing = errors.New("the disk is failing, so what is fetched cannot be stored")
)

// queueRepair queues whatever the cache says that a view needs.
func (c *Controller) queueRepair(key cache.Key) {
	switch entry, _ := c.Cache.Entry(key); {
	case entry.Stale:
		c.queues.add(taskFor(catchUp, entry), clientHeadStart)
	case entry.NeedsRESTMapping:
		c.queues.add(taskFor(fetchMapping, entry), clientHeadStart)
	}
}

// repairable describes a stale view, or returns why there is no use in fetching anything for it.
func (c *Controller) repairable(key cache.Key) (cache.Entry, error) {
	entry, _ := c.Cache.Entry(key)
	switch {
	case entry.Denied:
		return entry, errNothingToDo
	case !entry.Stale:
		c.queueRepair(key)
		return entry, errNothingToDo
	case c.Store.Stats().Problem != nil:
		return entry, errDiskFailing
	}
	return entry, nil
}

// handle tries a task, and sees to its next try. This is the one place that enforces the back-off, so it holds however
// the task came to be queued.
func (c *Controller) handle(ctx context.Context, t task) {
	held := c.backoffs.of(t)
	if remaining := time.Until(held.next); remaining > 0 {
		c.queues.add(t, remaining)
		return
	}
	a := &attempt{task: t, failures: held.failures}
	err := c.perform(ctx, a)
	switch {
	case ctx.Err() != nil:
	case err == nil:
		c.backoffs.succeeded(a)
	case errors.Is(err, errNothingToDo):
		c.backoffs.ended(a)
	case errors.Is(err, errDiskFailing):
		c.backoffs.postponed(a)
		c.queues.add(t, diskCheckEvery)
	case errors.Is(err, errPark):
		c.backoffs.postponed(a)
		c.park(t)
	case upstream.IsOffline(err) && !c.Link.IsUp():
		c.backoffs.cutOff(a)
		c.park(t)
	case errors.Is(err, errRejected):
		c.backoffs.failed(a)
		c.park(t)
	default:
		c.failures.Add(1)
		c.Log.Debug("a repair failed and will be retried", "resource", t.key.Query.Resource.String(), "error", err)
		c.backoffs.failed(a)
		c.queues.add(t, 0)
	}
}

func (c *Controller) perform(ctx context.Context, a *attempt) error {
	t := a.task
	entry, _ := c.Cache.Entry(t.key)
	credential, ok := c.Credentials.Credential(cmp.Or(entry.Via, t.key.Identity))
	if !ok && c.dropIfGone(t) {
		return errNothingToDo
	}
	if !ok || !c.Link.IsUp() {
		return errPark
	}
	a.credential = credential
	var err error
	switch t.job {
	case catchUp:
		err = c.catchUp(ctx, a)
	case relist:
		err = c.relist(ctx, a)
	case fetchMapping:
		err = c.fetchRESTMapping(ctx, a)
	case verify:
		err = c.verify(ctx, a)
	case checkRestore:
		err = c.checkRestore(ctx, a)
	case fetchDocument:
		err = c.fetchDocument(ctx, a)
	}
	switch code := fetch.Code(err); {
	case code == http.StatusUnauthorized && credential.Token != "":
		c.Credentials.Reject(credential.Token)
		return errRejected
	case code == http.StatusNotFound && t.job != fetchDocument:
		c.Cache.ResourceGone(t.key.Identity, t.key.Query)
	case code == http.StatusForbidden && t.job == verify:
		// An idle record is kept only because some start read it. Once its identity may no longer read it, no start can
		// need it: upstream refuses kubelet an object when no pod on the node uses it any more.
		c.Cache.Erase(func(e cache.Entry) bool { return e.Key == t.key && e.Single && e.Idle > c.EraseUnusedAfter })
	case code == http.StatusBadRequest, code == http.StatusForbidden,
		code == http.StatusMethodNotAllowed, code == http.StatusNotAcceptable:
		// A retry would get the same answer. The snapshot stays: only a 403 to the client's own request ends its access.
	default:
		return err
	}
	if t.job == relist {
		c.Cache.GiveUp(t.key)
	}
	return nil
}

// dropIfGone reports whether a task whose identity has no credential should end, since that may never come back.
func (c *Controller) dropIfGone(t task) bool {
	if t.job != fetchDocument {
		// cache-gc erases the views of an identity that stays away.
		_, exists := c.Cache.Entry(t.key)
		return !exists
	}
	// If the identity does come back, its requests ask for the document again.
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.discovered, t.key.Identity)
	return true
}

// park keeps a task until the link or a credential is back.
func (c *Controller) park(t task) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.parked[t] = true
}

// unpark queues the parked tasks again and, after a reconnect, the checks for a restored etcd.
func (c *Controller) unpark() {
	c.mu.Lock()
	parked, reconnected := c.parked, c.reconnected
	c.parked, c.reconnected = map[task]bool{}, false
	c.mu.Unlock()
	if reconnected {
		c.queueRestoreChecks()
	}
	for t := range parked {
		c.queueSoon(t)
	}
}

func (c *Controller) queueSoon(t task) {
	c.queues.add(t, wait.Jitter(clientHeadStart, controller.JitterFactor))
}
