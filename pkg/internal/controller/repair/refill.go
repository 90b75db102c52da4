package repair

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller/resume"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const (
	// settleFor gives the view's own client a moment to do the job.
	settleFor = 50 * time.Millisecond
	// freeRefills of one view follow each other at once. Later ones wait longer and longer.
	freeRefills = 4
	// refillRate, in bytes a second, is what a view that keeps going stale may cost in the end.
	refillRate = 1 << 10
)

type pace struct {
	count int
	next  time.Time
}

func (c *Controller) delay(key cache.Key) time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(settleFor, time.Until(c.paces[key].next))
}

func (c *Controller) noteRefill(entry cache.Entry) {
	c.refills.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.paces[entry.Key]
	if time.Since(p.next) > time.Minute {
		p.count = 0
	}
	p.count++
	longest := max(20*time.Second, time.Duration(entry.Bytes/refillRate)*time.Second)
	if p.next = time.Now(); p.count >= freeRefills {
		p.next = p.next.Add(controller.Jitter(min(longest, controller.FirstRetry<<min(p.count-freeRefills, 12))))
	}
	c.paces[entry.Key] = p
}

func (c *Controller) refill(ctx context.Context, credential upstream.Credential, key cache.Key) error {
	entry, ok := c.Cache.Entry(key)
	if !ok || entry.Denied {
		return nil
	}
	again := task{job: refill, key: key}
	if entry.Stale {
		if c.Store.Stats().Problem != nil {
			// Fetching would spend the link on what cannot be kept.
			c.queue.AddAfter(again, 2*time.Second)
			return nil
		}
		if err := c.fetchView(ctx, credential, entry); err != nil {
			return err
		}
		c.noteRefill(entry)
		c.Store.Sync(ctx)
		if entry, _ = c.Cache.Entry(key); entry.Stale {
			c.queue.AddAfter(again, c.delay(key))
		}
	}
	if entry.NeedsRESTMapping {
		return c.describe(ctx, credential, key.Query)
	}
	return nil
}

func (c *Controller) fetchView(ctx context.Context, credential upstream.Credential, entry cache.Entry) error {
	query := entry.Key.Query
	if entry.Single && !entry.Listed {
		return c.fetchObject(ctx, credential, entry)
	}
	if c.Config.ResumeLists {
		if _, err := resume.CatchUp(ctx, c.Cache, c.Client, credential, entry.Key); err == nil {
			return nil
		}
	}
	mark := c.Cache.Checkpoint(entry.Key)
	if mark == nil {
		return nil
	}
	list := mark.Relist(entry.Encoding)
	head, err := c.Client.List(ctx, fetch.ForQuery(credential, query, entry.Encoding), func(item wire.Item) error {
		if list.Failed() {
			return errNotKept
		}
		return errors.Join(list.Add(item), list.Pace(ctx))
	})
	if err == nil && !query.IsAnsweredBy(head.Type) {
		err = &fetch.StatusError{Code: http.StatusNotAcceptable}
	}
	if err != nil {
		list.Abandon()
		return err
	}
	rv, _ := wire.ParseRV(head.RV)
	mark.Compare(rv)
	list.EndPage(head)
	return nil
}

var errNotKept = errors.New("the list could not be stored")

func (c *Controller) fetchObject(ctx context.Context, credential upstream.Credential, entry cache.Entry) error {
	query := entry.Key.Query
	notBefore := c.Cache.HighWater(query.Resource)
	object, err := c.Client.Object(ctx, fetch.ForObject(credential, query, entry.Encoding))
	var failure *fetch.StatusError
	switch {
	case errors.As(err, &failure) && query.IsAbsentBy(failure.Body):
		c.Cache.RecordAbsence(entry.Client, query, notBefore)
		return nil
	case err != nil:
		return err
	case !query.IsAnsweredBy(object.Type):
		return &fetch.StatusError{Code: http.StatusNotAcceptable}
	}
	return c.Cache.RecordObject(entry.Client, query.Resource, query.Form, object)
}

// describe asks for the facts about a resource that its answers have not shown.
func (c *Controller) describe(ctx context.Context, credential upstream.Credential, query request.Query) error {
	resource := query.Resource
	if shape := c.Cache.RESTMapping(resource); shape.ListKind == "" && query.Form == request.Whole {
		head, err := c.Client.Page(ctx, fetch.ForQuery(credential, query, wire.Protobuf), 1, "", func(wire.Item) error { return nil })
		if err != nil {
			return err
		}
		c.Cache.AddRESTMapping(resource, cache.RESTMapping{ListKind: head.Type.Kind})
	}
	if shape := c.Cache.RESTMapping(resource); shape.Scope != "" && (shape.Kind != "" || query.Form != request.Whole) {
		return nil
	}
	served, err := fetch.JSON[metav1.APIResourceList](ctx, c.Client, fetch.Request{Credential: credential, Path: resource.Root()})
	for _, r := range served.APIResources {
		if r.Name != resource.Plural {
			continue
		}
		shape := cache.RESTMapping{Kind: r.Kind, Scope: cache.ClusterScoped}
		if r.Namespaced {
			shape.Scope = cache.Namespaced
		}
		c.Cache.AddRESTMapping(resource, shape)
	}
	return err
}
