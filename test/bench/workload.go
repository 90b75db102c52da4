package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/holdfast-edge/holdfast/test/env"
)

const (
	nodeName   = "bench"
	namespace  = "bench"
	collection = "/api/v1/namespaces/" + namespace + "/configmaps"
	listPath   = collection + "?resourceVersion=0"
	getPath    = collection + "/item-000000"
	// valueBytes makes an object of 2 KB in protobuf, with its metadata.
	valueBytes = 1820
)

type workload struct {
	options
	cluster *env.Cluster
	admin   kubernetes.Interface
	node    env.Credential
	accept  string
}

func newWorkload(cluster *env.Cluster, o options) (*workload, error) {
	w := &workload{options: o, cluster: cluster}
	config := cluster.Config(cluster.Admin)
	config.ContentType = mediaTypes["protobuf"]
	var err error
	if w.admin, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	if w.node, err = cluster.CA.Issue("system:node:"+nodeName, "system:nodes"); err != nil {
		return nil, err
	}
	ctx, create := context.Background(), metav1.CreateOptions{}
	_, nsErr := w.admin.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespace}}, create)
	_, nodeErr := w.admin.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}}, create)
	_, roleErr := w.admin.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName}, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects: []rbacv1.Subject{{Kind: "Group", Name: "system:nodes"}},
	}, create)
	return w, errors.Join(nsErr, nodeErr, roleErr)
}

func (w *workload) createConfigMaps() error {
	var group errgroup.Group
	group.SetLimit(32)
	for i := range w.objects {
		group.Go(func() error {
			_, err := w.admin.CoreV1().ConfigMaps(namespace).Create(context.Background(), item(i), metav1.CreateOptions{})
			return err
		})
	}
	return group.Wait()
}

func item(i int) *corev1.ConfigMap {
	var value strings.Builder
	for value.Len() < valueBytes {
		value.WriteString(rand.Text())
	}
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("item-%06d", i)}, Data: map[string]string{"value": value.String()}}
}

// update changes objects all over the list, one at a time, so that each event travels alone.
func (w *workload) update() error {
	const stride = 7919
	for i := range w.updates {
		if _, err := w.admin.CoreV1().ConfigMaps(namespace).Update(context.Background(), item((i+1)*stride%w.objects), metav1.UpdateOptions{}); err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) currentRV() (string, error) {
	list, err := w.admin.CoreV1().ConfigMaps(namespace).List(context.Background(), metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return "", err
	}
	return list.ResourceVersion, nil
}
