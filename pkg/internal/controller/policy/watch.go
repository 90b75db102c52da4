package policy

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

const watchTimeout = 30 * time.Minute

var policies = request.Query{
	Resource: request.Resource{Group: "holdfast.io", Version: "v1alpha1", Plural: "cachepolicies"},
	Form:     request.Whole,
}

// listAndWatch keeps c.all up to date until ctx ends.
func (c *Controller) listAndWatch(ctx context.Context) {
	initial := controller.Backoff(controller.FirstRetry, controller.MaxRetry)
	backoff := initial
	// The only error is that of ctx.
	_ = wait.DelayFunc(backoff.Step).Until(ctx, true, true, func(ctx context.Context) (bool, error) {
		select {
		case <-c.Pool.Online():
		case <-ctx.Done():
			return true, nil
		}
		started := time.Now()
		rv, err := c.list(ctx)
		if err == nil {
			err = c.watch(ctx, rv)
		}
		c.Log.Debug("the watch of cache policies ended", "error", err)
		// Only attempts that fail quickly, with the link up, are a reason to back off.
		if !c.Pool.IsOnline() || time.Since(started) > time.Minute {
			backoff = initial
		}
		return false, nil
	})
}

// list replaces c.all and applies it. If the CRD is not installed there are no policies: list applies that too, and
// then returns an error.
func (c *Controller) list(ctx context.Context) (wire.RV, error) {
	credential := c.Keyring.Own()
	all := map[string]cachePolicy{}
	// A node with no right to list would get a 403 whether or not the CRD exists. Any node may read discovery.
	discover := fetch.Request{Credential: credential, Path: policies.Resource.Root(), Accept: wire.MediaJSON}
	_, err := c.Client.Object(ctx, discover)
	var head wire.ListHead
	if err == nil {
		head, err = c.Client.List(ctx, fetch.ForQuery(credential, policies, wire.JSON), func(item wire.Item) error {
			c.update(all, wire.Added, item)
			return nil
		})
	}
	if fetch.Code(err) == http.StatusNotFound {
		err = &meta.NoKindMatchError{GroupKind: schema.GroupKind{Group: policies.Resource.Group, Kind: "CachePolicy"}}
	} else if err != nil {
		return 0, err
	}
	c.mu.Lock()
	c.all = all
	c.mu.Unlock()
	c.apply(ctx)
	rv, _ := wire.ParseRV(head.RV)
	return rv, err
}

func (c *Controller) watch(ctx context.Context, from wire.RV) error {
	get := fetch.ForWatch(c.Keyring.Own(), policies, wire.JSON, from, wait.Jitter(watchTimeout, controller.JitterFactor))
	return c.Client.Stream(ctx, get, func(_ http.Header, body io.Reader) error {
		frames := wire.NewWatchReader(wire.JSON, body)
		for {
			_, event, err := frames.Next()
			switch {
			case err != nil:
				return err
			case event.Type == wire.Error:
				return errors.New("the API server ended the watch")
			case event.Type != "" && event.Type != wire.Bookmark:
				c.mu.Lock()
				c.update(c.all, event.Type, event.Object.Item)
				c.mu.Unlock()
				c.apply(ctx)
			}
		}
	})
}

// update makes one change to a set of policies.
func (c *Controller) update(all map[string]cachePolicy, change wire.EventType, item wire.Item) {
	var policy cachePolicy
	if err := json.Unmarshal(item.Raw, &policy); err != nil {
		c.Log.Warn("a CachePolicy cannot be read and is ignored; apply the CRD of this version of Holdfast",
			"name", policy.Name)
		change = wire.Deleted
	}
	if change == wire.Deleted {
		delete(all, policy.Name)
		return
	}
	policy.ManagedFields = nil
	all[policy.Name] = policy
}
