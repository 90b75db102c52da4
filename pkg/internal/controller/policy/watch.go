package policy

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/fetch"
)

var policies = request.Query{
	Resource: request.Resource{Group: "holdfast.io", Version: "v1alpha1", Plural: "cachepolicies"},
	Form:     request.Whole,
}

// listAndWatch keeps c.all up to date until ctx ends.
func (c *Controller) listAndWatch(ctx context.Context) {
	reflector := toolscache.NewReflectorWithOptions(
		listThenWatch{&toolscache.ListWatch{ListWithContextFunc: c.list, WatchFuncWithContext: c.watch}},
		&unstructured.Unstructured{},
		toolscache.NewUndeltaStore(func(all []any) { c.replace(ctx, all) }, toolscache.MetaNamespaceKeyFunc),
		toolscache.ReflectorOptions{Name: Name, MinWatchTimeout: 30 * time.Minute},
	)
	// The Reflector's own Run would log an error at each attempt, and starts its back-off over every two minutes.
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
		err := reflector.ListAndWatchWithContext(ctx)
		c.Log.Debug("the watch of cache policies ended", "error", err)
		// Only attempts that fail quickly, with the link up, are a reason to back off.
		if !c.Pool.IsOnline() || time.Since(started) > time.Minute {
			backoff = initial
		}
		return false, nil
	})
}

// listThenWatch keeps the Reflector from using a WatchList in place of list, which alone notices a missing CRD.
type listThenWatch struct{ *toolscache.ListWatch }

func (listThenWatch) IsWatchListSemanticsUnSupported() bool { return true }

// list makes a consistent list, whatever the options. If the CRD is not installed there are no policies: list applies
// that, and then returns an error.
func (c *Controller) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	credential := c.Keyring.Own()
	// A node with no right to list would get a 403 whether or not the CRD exists. Any node may read discovery.
	discover := fetch.Request{Credential: credential, Path: policies.Resource.Root(), Accept: wire.MediaJSON}
	_, err := c.Client.Object(ctx, discover)
	list, head := &unstructured.UnstructuredList{}, wire.ListHead{}
	if err == nil {
		head, err = c.Client.List(ctx, fetch.ForQuery(credential, policies, wire.JSON), func(item wire.Item) error {
			var object unstructured.Unstructured
			err := json.Unmarshal(item.Raw, &object.Object)
			list.Items = append(list.Items, object)
			return err
		})
	}
	if fetch.Code(err) == http.StatusNotFound {
		c.replace(ctx, nil)
		err = &meta.NoKindMatchError{GroupKind: schema.GroupKind{Group: policies.Resource.Group, Kind: "CachePolicy"}}
	}
	list.SetResourceVersion(head.RV)
	return list, err
}

// watch ends with a 410 after any failure, so that the Reflector lists again. etcd may have been restored during an
// outage, and a watch from a future resourceVersion gets no error and misses events.
func (c *Controller) watch(_ context.Context, options metav1.ListOptions) (watch.Interface, error) {
	from, _ := wire.ParseRV(options.ResourceVersion)
	get := fetch.ForWatch(c.Keyring.Own(), policies, wire.JSON, from, time.Duration(*options.TimeoutSeconds)*time.Second)
	events := make(chan watch.Event)
	watcher := watch.NewProxyWatcher(events)
	send := func(event watch.Event) {
		select {
		case events <- event:
		case <-watcher.StopChan():
		}
	}
	go func() {
		defer close(events)
		err := c.Client.Stream(wait.ContextForChannel(watcher.StopChan()), get, func(_ http.Header, body io.Reader) error {
			return readEvents(body, send)
		})
		if err != nil {
			send(watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired(err.Error()).ErrStatus})
		}
	}()
	return watcher, nil
}

// readEvents returns nil if the API server closes the watch in good order, as it does at its timeout.
func readEvents(body io.Reader, send func(watch.Event)) error {
	frames := wire.NewWatchReader(wire.JSON, body)
	for {
		_, event, err := frames.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case event.Type == wire.Error:
			return errors.New("the API server ended the watch")
		case event.Type != "":
			object := &unstructured.Unstructured{}
			if err := json.Unmarshal(event.Object.Item.Raw, &object.Object); err != nil {
				return err
			}
			send(watch.Event{Type: watch.EventType(event.Type), Object: object})
		}
	}
}

// replace makes the objects, which come from the Reflector's store, the whole set of policies, and applies them.
func (c *Controller) replace(ctx context.Context, objects []any) {
	all := map[string]cachePolicy{}
	for _, object := range objects {
		var policy cachePolicy
		text, _ := json.Marshal(object) // It was decoded from JSON.
		if err := json.Unmarshal(text, &policy); err != nil {
			c.Log.Warn("a CachePolicy cannot be read and is ignored; apply the CRD of this version of Holdfast",
				"name", policy.Name)
			continue
		}
		policy.ManagedFields = nil
		all[policy.Name] = policy
	}
	c.mu.Lock()
	c.all = all
	c.mu.Unlock()
	c.apply(ctx)
}
