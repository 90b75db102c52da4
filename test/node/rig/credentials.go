//go:build linux

package rig

import (
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Kubeconfig returns a kubeconfig that reaches the API server directly as the given user.
func (c *Cluster) Kubeconfig(t testing.TB, user clientcmdapi.AuthInfo) []byte {
	t.Helper()
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"default": {Server: c.URL(), CertificateAuthorityData: c.ca.certPEM}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"default": &user},
		Contexts:       map[string]*clientcmdapi.Context{"default": {Cluster: "default", AuthInfo: "default"}},
		CurrentContext: "default",
	})
	Must(t, err)
	return content
}

// TokenKubeconfig is Kubeconfig for a bearer token.
func (c *Cluster) TokenKubeconfig(t testing.TB, token string) []byte {
	t.Helper()
	return c.Kubeconfig(t, clientcmdapi.AuthInfo{Token: token})
}

// Token creates a service account in kube-system with the given cluster roles,
// and returns a token for it.
func (c *Cluster) Token(t testing.TB, name string, clusterRoles ...string) string {
	t.Helper()
	accounts := c.Client.CoreV1().ServiceAccounts(metav1.NamespaceSystem)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	Must(t, ignoreExisting(err))
	for _, role := range clusterRoles {
		c.grant(t, role, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: name})
	}
	issued, err := accounts.CreateToken(t.Context(), name, &authenticationv1.TokenRequest{}, metav1.CreateOptions{})
	Must(t, err)
	return issued.Status.Token
}

// bootstrapToken returns a token with which a kubelet can ask for its first certificate.
func (c *Cluster) bootstrapToken(t testing.TB) string {
	t.Helper()
	id, secret := rand.String(6), rand.String(16)
	_, err := c.Client.CoreV1().Secrets(metav1.NamespaceSystem).Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "bootstrap-token-" + id},
		Type:       corev1.SecretTypeBootstrapToken,
		StringData: map[string]string{"token-id": id, "token-secret": secret, "usage-bootstrap-authentication": "true"},
	}, metav1.CreateOptions{})
	Must(t, err)
	return id + "." + secret
}

// approveNodeCertificates lets nodes join and renew with no human, as kubeadm does.
func (c *Cluster) approveNodeCertificates(t testing.TB) {
	t.Helper()
	const requests = "system:certificates.k8s.io:certificatesigningrequests:"
	joining := rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "system:bootstrappers"}
	c.grant(t, "system:node-bootstrapper", joining)
	c.grant(t, requests+"nodeclient", joining)
	c.grant(t, requests+"selfnodeclient", rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "system:nodes"})
}

func (c *Cluster) grant(t testing.TB, clusterRole string, subject rbacv1.Subject) {
	t.Helper()
	_, err := c.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "rig:" + subject.Name + ":" + clusterRole},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: clusterRole},
		Subjects:   []rbacv1.Subject{subject},
	}, metav1.CreateOptions{})
	Must(t, ignoreExisting(err))
}

func ignoreExisting(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
