package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	nodePods, clusterServices = 110, 2000
	nodeNamespace             = "shop"
	// yurthub caches for these user agents.
	kubelet, kubeProxy, dns, networkAgent = "kubelet", "kube-proxy", "coredns", "flanneld"
)

// busyCluster has the objects that a realistic node reads.
type busyCluster struct {
	*workload
	credentials map[string]env.Credential
	changes     int
}

func podName(i int) string { return fmt.Sprintf("app-%03d", i) }

func newBusyCluster(w *workload) (*busyCluster, error) {
	ctx := context.Background()
	w.accept = mediaTypes["protobuf"]
	c := &busyCluster{workload: w, credentials: map[string]env.Credential{kubelet: w.node}}
	err := errors.Join(w.createNamespace(ctx, nodeNamespace), c.addAccount(ctx, kubeProxy), c.addAccount(ctx, dns), c.addAccount(ctx, networkAgent))
	if err != nil {
		return nil, err
	}
	var group errgroup.Group
	group.SetLimit(16)
	for i := range clusterServices {
		group.Go(func() error { return c.addService(ctx, i) })
	}
	for i := range nodePods {
		group.Go(func() error { return c.addPod(ctx, podName(i)) })
	}
	return c, group.Wait()
}

func (c *busyCluster) addAccount(ctx context.Context, name string) error {
	accounts, create, meta := c.admin.CoreV1().ServiceAccounts(nodeNamespace), metav1.CreateOptions{}, metav1.ObjectMeta{Name: name}
	_, accountErr := accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: meta}, create)
	_, bindingErr := c.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: nodeNamespace, Name: name}},
	}, create)
	token, err := accounts.CreateToken(ctx, name, &authenticationv1.TokenRequest{}, create)
	if err == nil {
		c.credentials[name] = env.Credential{Token: token.Status.Token}
	}
	return errors.Join(accountErr, bindingErr, err)
}

func (c *busyCluster) addPod(ctx context.Context, name string) error {
	core, create, meta := c.admin.CoreV1(), metav1.CreateOptions{}, metav1.ObjectMeta{Name: name}
	var password strings.Builder
	for password.Len() < 1<<10 {
		password.WriteString(rand.Text())
	}
	_, secretErr := core.Secrets(nodeNamespace).Create(ctx, &corev1.Secret{ObjectMeta: meta, StringData: map[string]string{"value": password.String()}}, create)
	settings := map[string]string{"value": strings.Repeat("setting = value\n", 64)}
	_, configErr := core.ConfigMaps(nodeNamespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: meta, Data: settings}, create)
	_, podErr := core.Pods(nodeNamespace).Create(ctx, &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		NodeName: nodeName, Containers: []corev1.Container{{Name: "main", Image: "example.invalid/app"}},
		Volumes: []corev1.Volume{
			{Name: "secret", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: name}}},
			{Name: "config", VolumeSource: corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: name}}}},
		},
	}}, create)
	return errors.Join(secretErr, configErr, podErr)
}

func (c *busyCluster) addService(ctx context.Context, i int) error {
	name, create := serviceName(i), metav1.CreateOptions{}
	_, serviceErr := c.admin.CoreV1().Services(nodeNamespace).Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.ServiceSpec{Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Name: "http", Port: 80}}},
	}, create)
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
	}
	for replica := range 2 {
		slice.Endpoints = append(slice.Endpoints, discoveryv1.Endpoint{
			Addresses: []string{fmt.Sprintf("10.%d.%d.%d", 200+replica, i/250, 1+i%250)}, NodeName: new("elsewhere"),
			Conditions: discoveryv1.EndpointConditions{Ready: new(true)},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: nodeNamespace, Name: fmt.Sprintf("%s-%d", name, replica), UID: uuid.NewUUID()},
		})
	}
	_, err := c.admin.DiscoveryV1().EndpointSlices(nodeNamespace).Create(ctx, slice, create)
	return errors.Join(serviceErr, err)
}

// changeSlice makes one endpoint unready, each time in another part of the list.
func (c *busyCluster) changeSlice(ctx context.Context) error {
	const stride, patch = 397, `[{"op":"replace","path":"/endpoints/0/conditions/ready","value":false}]`
	c.changes++
	name := serviceName(c.changes * stride % clusterServices)
	_, err := c.admin.DiscoveryV1().EndpointSlices(nodeNamespace).Patch(ctx, name, types.JSONPatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
