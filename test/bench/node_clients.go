package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

const (
	allServices = "/api/v1/services?"
	allSlices   = "/apis/discovery.k8s.io/v1/endpointslices?"
	ownNode     = "/api/v1/nodes?fieldSelector=metadata.name%3D" + nodeName
	proxied     = "labelSelector=!service.kubernetes.io/headless,!service.kubernetes.io/service-proxy-name"
)

// informers are what each program lists and then watches. kubelet also has one for each Secret and ConfigMap.
var informers = map[string][]string{
	kubelet:      {"/api/v1/pods?fieldSelector=spec.nodeName%3D" + nodeName, allServices, ownNode},
	kubeProxy:    {allServices + proxied, allSlices + proxied, ownNode},
	dns:          {allServices, allSlices, "/api/v1/namespaces?"},
	networkAgent: {allServices, allSlices, "/api/v1/nodes?"},
}

const sliceWatchers = 3

// node is the four programs behind one subject.
type node struct {
	*subject
	cluster *busyCluster
	clients map[string]*http.Client
	// changes has the size of each event that a watch of the slices has brought.
	changes chan int
}

func oneObjectOf(resource, name string) string {
	return "/api/v1/namespaces/" + nodeNamespace + "/" + resource + "?fieldSelector=metadata.name%3D" + name
}

// boot starts the programs together, with nothing in the cache.
func (n *node) boot(ctx context.Context) error {
	n.clients, n.changes = map[string]*http.Client{}, make(chan int, sliceWatchers)
	for program, credential := range n.cluster.credentials {
		client, err := rest.HTTPClientFor(n.endpoint.Config(credential))
		if err != nil {
			return err
		}
		n.clients[program] = client
	}
	var group errgroup.Group
	group.SetLimit(32)
	for program, paths := range informers {
		for _, path := range paths {
			group.Go(func() error { return n.inform(ctx, program, path) })
		}
	}
	for i := range nodePods {
		for _, resource := range []string{"secrets", "configmaps"} {
			group.Go(func() error { return n.inform(ctx, kubelet, oneObjectOf(resource, podName(i))) })
		}
	}
	return group.Wait()
}

// request tries again after a 429, as client-go does. yurthub gives one while it fills a shared cache.
func (n *node) request(ctx context.Context, program, path string) (body io.ReadCloser, err error) {
	for range 10 {
		if body, err = n.openAs(ctx, n.clients[program].Transport, program, path); !errors.Is(err, errTooManyRequests) {
			break
		}
		time.Sleep(time.Second)
	}
	return body, err
}

func (n *node) list(ctx context.Context, program, path string) (rv string, err error) {
	body, err := n.request(ctx, program, path+"&limit=500&resourceVersion=0")
	if err != nil {
		return "", err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	if err != nil {
		return "", err
	}
	return versionOf(data)
}

func (n *node) inform(ctx context.Context, program, path string) error {
	rv, err := n.list(ctx, program, path)
	if err != nil {
		return err
	}
	return n.watch(ctx, program, path, rv)
}

// watch returns once the watch is open. Until ctx ends it is read, and resumed when it times out, as by an informer.
func (n *node) watch(ctx context.Context, program, path, rv string) error {
	timeout := int(wait.Jitter(5*time.Minute, 1).Seconds())
	body, err := n.request(ctx, program, fmt.Sprintf("%s&watch=true&allowWatchBookmarks=true&timeoutSeconds=%d&resourceVersion=%s", path, timeout, rv))
	if err != nil {
		return err
	}
	go func() {
		rv, err := n.readEvents(body, path, rv)
		if err == nil {
			err = n.watch(ctx, program, path, rv)
		}
		if err != nil && ctx.Err() == nil {
			log.Printf("%s has lost the watch of %s: %v", n.name, path, err)
		}
	}()
	return nil
}

// readEvents returns the version of the last event.
func (n *node) readEvents(body io.ReadCloser, path, rv string) (string, error) {
	defer body.Close()
	for size := uint32(0); binary.Read(body, binary.BigEndian, &size) == nil; {
		var event metav1.WatchEvent
		frame := make([]byte, size)
		_, err := io.ReadFull(body, frame)
		if err = errors.Join(err, event.Unmarshal(frame)); err != nil {
			return "", err
		}
		if rv, err = versionOf(event.Object.Raw); err != nil {
			return "", err
		}
		if event.Type == string(watch.Modified) && strings.HasPrefix(path, allSlices) {
			n.changes <- len(frame)
		}
	}
	return rv, nil
}

func versionOf(data []byte) (string, error) {
	object, _, err := scheme.Codecs.UniversalDeserializer().Decode(data, nil, nil)
	if err != nil {
		return "", err
	}
	return meta.NewAccessor().ResourceVersion(object)
}

// awaitChange returns the size of the event, once each watch of the slices has had it.
func (n *node) awaitChange(ctx context.Context) (size int, err error) {
	for range sliceWatchers {
		select {
		case size = <-n.changes:
		case <-ctx.Done():
			return 0, fmt.Errorf("%s has not passed a change on: %w", n.name, ctx.Err())
		}
	}
	return size, nil
}

// openIdleWatches watches objects that are stored already, so that only the watches are new.
func (n *node) openIdleWatches(ctx context.Context) error {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range nodePods {
		group.Go(func() error {
			path := oneObjectOf("configmaps", podName(i))
			rv, err := n.list(ctx, kubelet, path)
			for j := 0; err == nil && j < idleWatches/nodePods; j++ {
				err = n.watch(ctx, kubelet, path, rv)
			}
			return err
		})
	}
	return group.Wait()
}

func (n *node) closeConnections() {
	for _, client := range n.clients {
		utilnet.CloseIdleConnectionsFor(client.Transport)
	}
}
