package env

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"k8s.io/client-go/util/keyutil"
)

// Cluster is an etcd and its API servers. No controllers run.
type Cluster struct {
	// APIServer is the first API server.
	*APIServer
	Etcd *Etcd
	// CA signs the API servers' certificates and those of their clients.
	CA *CA
	// Admin is in system:masters.
	Admin Credential

	dir     string
	servers []*APIServer
	ports   []*Port
}

// APIServer is one kube-apiserver.
type APIServer struct {
	*Process
	Endpoint
	// Addr is its host and port.
	Addr string

	args    []string
	logFile string
	admin   Credential
}

// StartCluster starts etcd and an API server, which gets the extra flags.
func StartCluster(flags ...string) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "holdfast-cluster-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{dir: dir, Etcd: &Etcd{dir: dir}}
	if err := c.start(flags); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *Cluster) start(flags []string) (err error) {
	if err = c.writeKeys(); err != nil {
		return err
	}
	if c.Etcd.client, err = c.reservePort(); err != nil {
		return err
	}
	if c.Etcd.peer, err = c.reservePort(); err != nil {
		return err
	}
	if err = c.Etcd.Start(); err != nil {
		return err
	}
	c.APIServer, err = c.AddAPIServer(flags...)
	return err
}

func (c *Cluster) writeKeys() (err error) {
	if c.CA, err = NewCA(); err != nil {
		return err
	}
	if c.Admin, err = c.CA.Issue("admin", "system:masters"); err != nil {
		return err
	}
	serving, err := c.CA.IssueServing()
	if err != nil {
		return err
	}
	tokenKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	return errors.Join(err,
		os.WriteFile(c.path("ca.crt"), c.CA.CertPEM, 0o600),
		os.WriteFile(c.path("serving.crt"), serving.CertPEM, 0o600),
		os.WriteFile(c.path("serving.key"), serving.KeyPEM, 0o600),
		os.WriteFile(c.path("token.key"), tokenKey, 0o600))
}

func (c *Cluster) path(name string) string { return filepath.Join(c.dir, name) }

func (c *Cluster) reservePort() (*Port, error) {
	port, err := ReservePort()
	if err == nil {
		c.ports = append(c.ports, port)
	}
	return port, err
}

// AddAPIServer starts one more API server on the same etcd. A later flag wins over a default one.
func (c *Cluster) AddAPIServer(flags ...string) (*APIServer, error) {
	port, err := c.reservePort()
	if err != nil {
		return nil, err
	}
	s := &APIServer{
		Endpoint: Endpoint{URL: "https://" + port.Addr(), CAPEM: c.CA.CertPEM},
		Addr:     port.Addr(),
		admin:    c.Admin,
		logFile:  c.path(fmt.Sprintf("apiserver-%d.log", port.Number)),
		args: append([]string{
			"--etcd-servers=" + c.Etcd.URL(),
			// Tests ask what the API server held at an earlier resourceVersion.
			"--etcd-compaction-interval=0",
			"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--secure-port=" + strconv.Itoa(port.Number),
			"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/16",
			"--cert-dir=" + c.dir, "--client-ca-file=" + c.path("ca.crt"),
			"--tls-cert-file=" + c.path("serving.crt"), "--tls-private-key-file=" + c.path("serving.key"),
			"--authorization-mode=Node,RBAC", "--enable-admission-plugins=NodeRestriction",
			"--anonymous-auth=true", "--enable-bootstrap-token-auth",
			"--service-account-issuer=https://kubernetes.default.svc",
			"--service-account-key-file=" + c.path("token.key"), "--service-account-signing-key-file=" + c.path("token.key"),
			"--kubelet-preferred-address-types=InternalIP",
			// Off by default in some of the releases tested.
			"--feature-gates=WatchList=true,PortForwardWebsockets=true",
		}, flags...),
	}
	if err := s.Start(); err != nil {
		return nil, err
	}
	c.servers = append(c.servers, s)
	return s, nil
}

// Start starts the API server again after Kill, on the same port, and waits until it is ready.
func (s *APIServer) Start() error {
	path, err := Asset("kube-apiserver")
	if err != nil {
		return err
	}
	transport, err := s.Transport(s.admin)
	if err != nil {
		return err
	}
	defer transport.CloseIdleConnections()
	if s.Process, err = startProcess(Command(context.Background(), path, s.args...), s.logFile); err != nil {
		return err
	}
	return s.awaitReady(func() error {
		if err := answers(transport, s.URL+"/readyz")(); err != nil {
			return err
		}
		return answers(transport, s.URL+"/api/v1/namespaces/default/services/kubernetes")()
	})
}

// Close kills the cluster and removes its files.
func (c *Cluster) Close() error {
	for _, s := range c.servers {
		if s.Process != nil {
			s.Kill()
		}
	}
	if c.Etcd.Process != nil {
		c.Etcd.Kill()
	}
	for _, port := range c.ports {
		port.Release()
	}
	return os.RemoveAll(c.dir)
}
