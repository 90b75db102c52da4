package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	discoveryclient "k8s.io/client-go/kubernetes/typed/discovery/v1"

	"github.com/holdfast-edge/holdfast/test/env"
)

const localPod = "local"

func serviceName(i int) string    { return fmt.Sprintf("service-%06d", i) }
func namespaceOf(size int) string { return "among-" + strconv.Itoa(size) }

func (w *workload) createNamespace(ctx context.Context, ns string) error {
	core, create := w.admin.CoreV1(), metav1.CreateOptions{}
	_, nsErr := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}}, create)
	_, accountErr := core.ServiceAccounts(ns).Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}, create)
	return errors.Join(nsErr, accountErr)
}

func (w *workload) createPod(ctx context.Context, ns, name string) (*corev1.Pod, error) {
	return w.admin.CoreV1().Pods(ns).Create(ctx, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{
		NodeName: nodeName, Containers: []corev1.Container{{Name: "main", Image: "example.invalid/app"}},
	}}, metav1.CreateOptions{})
}

// createService also makes its EndpointSlice, since no controllers run.
func (w *workload) createService(ctx context.Context, ns, name string, endpoints ...discoveryv1.Endpoint) error {
	_, serviceErr := w.admin.CoreV1().Services(ns).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: map[string]string{"app": name}},
	}, metav1.CreateOptions{})
	_, err := w.admin.DiscoveryV1().EndpointSlices(ns).Create(ctx, &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			discoveryv1.LabelServiceName: name, discoveryv1.LabelManagedBy: "endpointslice-controller.k8s.io",
		}},
		AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints,
	}, metav1.CreateOptions{})
	return errors.Join(serviceErr, err)
}

// createServices fills a namespace with Services. The first has the node's pod behind it.
func (w *workload) createServices(ctx context.Context, size int) error {
	ns := namespaceOf(size)
	nsErr := w.createNamespace(ctx, ns)
	pod, podErr := w.createPod(ctx, ns, localPod)
	if err := errors.Join(nsErr, podErr); err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(32)
	for i := range size {
		endpoint := discoveryv1.Endpoint{
			Addresses: []string{"10.244.0.1"}, NodeName: new("elsewhere"),
			TargetRef: &corev1.ObjectReference{Kind: "Pod", Name: serviceName(i), UID: types.UID(serviceName(i))},
		}
		if i == 0 {
			endpoint.NodeName, endpoint.TargetRef.UID = new(nodeName), pod.UID
		}
		group.Go(func() error { return w.createService(ctx, ns, serviceName(i), endpoint) })
	}
	return group.Wait()
}

// follower is one Holdfast whose node follows one such namespace.
type follower struct {
	*subject
	size   int
	client kubernetes.Interface
	// steps counts the operations, so that each can differ from the last.
	steps                    int
	serviceWatch, sliceWatch watch.Interface
}

func (s *follower) slices() discoveryclient.EndpointSliceInterface {
	return s.client.DiscoveryV1().EndpointSlices(namespaceOf(s.size))
}

// boot starts Holdfast, and has it store the node's pod and learn that the node may patch a slice.
func (s *follower) boot(ctx context.Context) (err error) {
	if _, err := s.start("/api/v1/nodes/" + nodeName); err != nil {
		return err
	}
	config := s.endpoint.Config(s.w.node)
	config.ContentType, config.UserAgent = mediaTypes["protobuf"], "kubelet/v1.34.3"
	if s.client, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	_, err = s.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + nodeName})
	return errors.Join(err, s.patchNothing(ctx), s.follow(ctx))
}

// follow lists and watches the Services and the slices, as informers do.
func (s *follower) follow(ctx context.Context) error {
	s.stopWatches()
	services := s.client.CoreV1().Services(namespaceOf(s.size))
	serviceList, serviceErr := services.List(ctx, metav1.ListOptions{})
	sliceList, sliceErr := s.slices().List(ctx, metav1.ListOptions{})
	if err := errors.Join(serviceErr, sliceErr); err != nil {
		return err
	}
	s.serviceWatch, serviceErr = services.Watch(ctx, metav1.ListOptions{ResourceVersion: serviceList.ResourceVersion})
	s.sliceWatch, sliceErr = s.slices().Watch(ctx, metav1.ListOptions{ResourceVersion: sliceList.ResourceVersion})
	return errors.Join(serviceErr, sliceErr)
}

func (s *follower) stopWatches() {
	for _, w := range []watch.Interface{s.serviceWatch, s.sliceWatch} {
		if w != nil {
			w.Stop()
		}
	}
}

func (s *follower) cut(ctx context.Context) error {
	s.link.Refuse()
	return s.getPresent(ctx)
}

// awaitFirstProbes waits out the last of the work that starts an outage: within 2 s, Holdfast chooses the endpoints to probe.
func (*follower) awaitFirstProbes(context.Context) error {
	time.Sleep(3 * time.Second)
	return nil
}

func (s *follower) reconnect(ctx context.Context) error {
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	return errors.Join(s.link.Restore(), env.Poll(time.Minute, func() error {
		_, err := s.client.CoreV1().ConfigMaps(namespaceOf(s.size)).Create(ctx, item(0), dryRun)
		return err
	}), s.follow(ctx))
}

// nextName goes all over the list, but leaves out the node's own slice.
func (s *follower) nextName() string {
	const stride = 7919
	s.steps++
	return serviceName(1 + s.steps*stride%(s.size-1))
}

func (s *follower) getPresent(ctx context.Context) error {
	_, err := s.slices().Get(ctx, s.nextName(), metav1.GetOptions{})
	return err
}

func (s *follower) getAbsent(ctx context.Context) error {
	if _, err := s.slices().Get(ctx, s.nextName()+"-absent", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return errors.Join(errors.New("an absent slice did not get a 404"), err)
	}
	return nil
}

func (s *follower) listOneName(ctx context.Context) error {
	list, err := s.slices().List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + s.nextName()})
	if err == nil && len(list.Items) != 1 {
		err = fmt.Errorf("a list of one name has %d items", len(list.Items))
	}
	return err
}

func (s *follower) patchNothing(ctx context.Context) error {
	_, err := s.slices().Patch(ctx, serviceName(1), types.MergePatchType, []byte(`{"addressType":"IPv4"}`), metav1.PatchOptions{})
	return err
}

// movePod reports a new address for the node's pod while offline, and waits for the slices' watch to show it.
func (s *follower) movePod(ctx context.Context) error {
	s.steps++
	ip := fmt.Sprintf("10.245.%d.%d", s.steps/250%250, 1+s.steps%250)
	patch := fmt.Appendf(nil, `{"status":{"podIP":%q,"conditions":[{"type":"Ready","status":"True"}]}}`, ip)
	_, err := s.client.CoreV1().Pods(namespaceOf(s.size)).Patch(ctx, localPod, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	if !apierrors.IsServiceUnavailable(err) {
		return errors.Join(errors.New("a status patch did not get a 503"), err)
	}
	return awaitObject(s.sliceWatch, func(slice *discoveryv1.EndpointSlice) bool { return slice.Endpoints[0].Addresses[0] == ip })
}

func labelPatch() []byte {
	return fmt.Appendf(nil, `{"metadata":{"labels":{"changed":"%d"}}}`, time.Now().UnixNano())
}

// changeSlice changes one upstream, and waits for its event.
func (s *follower) changeSlice(ctx context.Context) error {
	name := s.nextName()
	if _, err := s.w.admin.DiscoveryV1().EndpointSlices(namespaceOf(s.size)).Patch(ctx, name, types.MergePatchType, labelPatch(), metav1.PatchOptions{}); err != nil {
		return err
	}
	return awaitObject(s.sliceWatch, func(slice *discoveryv1.EndpointSlice) bool { return slice.Name == name })
}

func (s *follower) changeServiceAndSlice(ctx context.Context) error {
	name := s.nextName()
	if _, err := s.w.admin.CoreV1().Services(namespaceOf(s.size)).Patch(ctx, name, types.MergePatchType, labelPatch(), metav1.PatchOptions{}); err != nil {
		return err
	}
	return errors.Join(awaitObject(s.serviceWatch, func(service *corev1.Service) bool { return service.Name == name }), s.changeSlice(ctx))
}

func awaitObject[T any](w watch.Interface, wanted func(*T) bool) error {
	for timeout := time.After(time.Minute); ; {
		select {
		case event := <-w.ResultChan():
			object, ok := any(event.Object).(*T)
			if !ok {
				return fmt.Errorf("a watch has ended: %v", event.Object)
			}
			if wanted(object) {
				return nil
			}
		case <-timeout:
			return errors.New("a watch has not shown a change")
		}
	}
}
