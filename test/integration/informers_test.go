package integration

import (
	"errors"
	"slices"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	runtimecache "sigs.k8s.io/controller-runtime/pkg/cache"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"
)

// follower starts a stock client, and returns a way to read the names in its store.
type follower func(f *fixture, config *rest.Config, resource schema.GroupVersionResource) func() ([]string, error)

func runInformer(t *testing.T, informer cache.SharedIndexInformer) func() ([]string, error) {
	go informer.RunWithContext(t.Context())
	return func() (names []string, err error) {
		if !informer.HasSynced() {
			return nil, errors.New("the informer has not synced")
		}
		for _, key := range informer.GetStore().ListKeys() {
			_, name, _ := cache.SplitMetaNamespaceKey(key)
			names = append(names, name)
		}
		return names, nil
	}
}

func typedInformer(f *fixture, config *rest.Config, _ schema.GroupVersionResource) func() ([]string, error) {
	return runInformer(f.t, coreinformers.NewConfigMapInformer(kubernetes.NewForConfigOrDie(config), f.ns, 0, nil))
}

func dynamicInformer(f *fixture, config *rest.Config, resource schema.GroupVersionResource) func() ([]string, error) {
	return runInformer(f.t, dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(config), resource, f.ns, 0, nil, nil).Informer())
}

func metadataInformer(f *fixture, config *rest.Config, resource schema.GroupVersionResource) func() ([]string, error) {
	return runInformer(f.t, metadatainformer.NewFilteredMetadataInformer(metadata.NewForConfigOrDie(config), resource, f.ns, 0, nil, nil).Informer())
}

func managerCache(f *fixture, config *rest.Config, _ schema.GroupVersionResource) func() ([]string, error) {
	runtimelog.SetLogger(logr.Discard())
	m, err := manager.New(config, manager.Options{
		Metrics: metricsserver.Options{BindAddress: "0"},
		Cache:   runtimecache.Options{DefaultNamespaces: map[string]runtimecache.Config{f.ns: {}}},
	})
	check(f.t, err)
	informer, err := m.GetCache().GetInformer(f.t.Context(), &corev1.ConfigMap{})
	check(f.t, err)
	stopped := make(chan error, 1)
	go func() { stopped <- m.Start(f.t.Context()) }()
	f.t.Cleanup(func() { check(f.t, <-stopped) })
	return func() (names []string, err error) {
		if !informer.HasSynced() {
			return nil, errors.New("the manager's cache has not synced")
		}
		var list corev1.ConfigMapList
		err = m.GetClient().List(f.t.Context(), &list)
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		return names, err
	}
}

func awaitNames(t *testing.T, read func() ([]string, error), want ...string) {
	t.Helper()
	eventually(t, func() error {
		got, err := read()
		slices.Sort(got)
		return errors.Join(err, equal("the client's store", got, want))
	})
}

func TestStockClientsStartOfflineAndConverge(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]follower{
		"typed": typedInformer, "dynamic": dynamicInformer, "metadata": metadataInformer, "controller-runtime": managerCache,
	}, func(t *testing.T, follow follower) {
		f := start(t)
		f.putAll("deleted", "kept")
		config := f.holdfast.Config(f.addReader("agent"))
		resource := corev1.SchemeGroupVersion.WithResource("configmaps")
		// The same program ran before the outage.
		t.Run("online", func(t *testing.T) {
			earlier := *f
			earlier.t = t
			awaitNames(t, follow(&earlier, config, resource), "deleted", "kept")
		})
		f.cut()
		f.restart()
		f.remove("deleted")
		f.putAll("new")

		names := follow(f, config, resource)
		awaitNames(t, names, "deleted", "kept")
		f.reconnect()
		awaitNames(t, names, "kept", "new")

		// And it lives through the next outage.
		f.cut()
		f.putAll("newer")
		f.reconnect()
		awaitNames(t, names, "kept", "new", "newer")
	})
}

func TestInformersOfACustomResourceStartOffline(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]follower{"dynamic": dynamicInformer, "metadata": metadataInformer}, func(t *testing.T, follow follower) {
		f := start(t)
		m := f.addMice("jerry")
		f.operator.warm(m.in("v1", f.ns))
		f.cut()
		f.create(m.in("v1", f.ns), m.new("mickey"))
		names := follow(f, f.holdfast.Config(f.cluster.Admin), schema.GroupVersionResource{Group: m.group, Version: "v1", Resource: "mice"})
		awaitNames(t, names, "jerry")
		f.reconnect()
		awaitNames(t, names, "jerry", "mickey")
	})
}
