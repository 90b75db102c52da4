package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	encodingpem "encoding/pem"
	"errors"
	"net"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const nodePools = `{"apiVersion":"apiextensions.k8s.io/v1","kind":"CustomResourceDefinition","metadata":{"name":"nodepools.apps.openyurt.io"},
"spec":{"group":"apps.openyurt.io","scope":"Cluster","names":{"plural":"nodepools","kind":"NodePool"},
"versions":[{"name":"v1beta2","served":true,"storage":true,"schema":{"openAPIV3Schema":{"type":"object"}}}]}}`

// prepareYurthub gives it the CRD and the certificates that it would otherwise wait for.
func (s *subject) prepareYurthub() error {
	w := s.w
	err := w.admin.CoreV1().RESTClient().Post().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions").
		SetHeader("Content-Type", mediaTypes["json"]).Body([]byte(nodePools)).Do(context.Background()).Error()
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	s.endpoint.URL = "https://127.0.0.1:10268"
	s.argv = []string{
		w.yurthub, "--server-addr", s.link.URL, "--node-name", nodeName, "--nodepool-name=pool", "--node-ip=127.0.0.1", "--enable-dummy-if=false",
		"--root-dir", s.dir, "--disk-cache-path", s.path("cache"), "--bootstrap-file", s.path("yurthub.conf"), "--discovery-token-unsafe-skip-ca-verification",
	}
	serving, err := w.yurthubServing()
	return errors.Join(err, s.link.WriteKubeconfig(s.path("yurthub.conf"), w.node), s.write("pki/ca.crt", w.cluster.CA.CertPEM),
		s.write("pki/yurthub-current.pem", pem(w.node)), s.write("pki/yurthub-server-current.pem", serving))
}

func (w *workload) yurthubServing() ([]byte, error) {
	service, serviceErr := w.admin.CoreV1().Services(metav1.NamespaceDefault).Get(context.Background(), "kubernetes", metav1.GetOptions{})
	ca, caErr := tls.X509KeyPair(w.cluster.CA.CertPEM, w.cluster.CA.KeyPEM)
	node, nodeErr := tls.X509KeyPair(w.node.CertPEM, w.node.KeyPEM)
	if err := errors.Join(serviceErr, caErr, nodeErr); err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: node.Leaf.Subject, NotBefore: node.Leaf.NotBefore, NotAfter: node.Leaf.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv4(169, 254, 2, 1), net.ParseIP(service.Spec.ClusterIP)},
		DNSNames:    []string{"kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"},
	}, ca.Leaf, node.Leaf.PublicKey, ca.PrivateKey)
	return append(encodingpem.EncodeToMemory(&encodingpem.Block{Type: "CERTIFICATE", Bytes: certificate}), w.node.KeyPEM...), err
}
