package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// The columns.
const (
	floorName     = "floor"
	holdfastName  = "Holdfast"
	yurthubName   = "yurthub"
	apiServerName = "API server"
)

var errTooManyRequests = errors.New("too many requests")

// subject is one thing that is measured, with a link of its own to the API server.
type subject struct {
	name string
	w    *workload
	dir  string
	link *env.Link
	// argv is empty for the API server, which is running already.
	argv []string
	// caFile is set if the subject has a CA of its own.
	caFile    string
	endpoint  env.Endpoint
	transport *http.Transport
	cmd       *exec.Cmd
	pid       int
	ports     []*env.Port
}

func newSubject(w *workload, name string) (*subject, error) {
	s := &subject{name: name, w: w}
	var dirErr, linkErr error
	s.dir, dirErr = os.MkdirTemp("", "holdfast-bench-")
	s.link, linkErr = env.NewLink(w.cluster.APIServer)
	if err := errors.Join(dirErr, linkErr); err != nil {
		return nil, err
	}
	for range 2 {
		port, err := env.ReservePort()
		if err != nil {
			return nil, err
		}
		s.ports = append(s.ports, port)
	}
	listen := s.ports[0].Addr()
	s.endpoint = env.Endpoint{URL: "https://" + listen, CAPEM: w.cluster.CA.CertPEM}
	buildName, shares := strings.CutSuffix(name, sharingSuffix)
	if i := slices.IndexFunc(w.builds, func(b build) bool { return b.name == buildName }); i >= 0 {
		s.caFile = s.path("state/pki/ca.crt")
		s.argv = []string{
			w.builds[i].path, "serve", "--kubeconfig", s.path("node.conf"), "--state-dir", s.path("state"),
			"--listen", listen, "--admin-listen", s.ports[1].Addr(),
		}
		if shares {
			s.argv = append(s.argv, "--share-watches")
		}
		return s, s.link.WriteKubeconfig(s.path("node.conf"), w.node)
	}
	switch name {
	case floorName:
		s.argv = []string{w.floor, listen, s.link.URL, s.path("ca.crt"), s.path("client.pem"), s.path("serving.pem")}
		serving, err := w.cluster.CA.IssueServing()
		return s, errors.Join(err, s.write("ca.crt", w.cluster.CA.CertPEM), s.write("client.pem", pem(w.node)), s.write("serving.pem", pem(serving)))
	case yurthubName:
		return s, s.prepareYurthub()
	}
	s.endpoint, s.pid = s.link.Endpoint, w.cluster.PID()
	return s, nil
}

// startSubjects returns those that it has made even after an error, so that the caller can close them.
func startSubjects(w *workload, names []string, path string) (subjects []*subject, err error) {
	for _, name := range names {
		s, err := newSubject(w, name)
		if s != nil {
			subjects = append(subjects, s)
		}
		if err == nil {
			_, err = s.start(path)
		}
		if err != nil {
			return subjects, err
		}
	}
	return subjects, nil
}

func closeAll(subjects []*subject) {
	for _, s := range subjects {
		s.close()
	}
}

func pem(c env.Credential) []byte { return slices.Concat(c.CertPEM, c.KeyPEM) }

func (s *subject) path(name string) string { return filepath.Join(s.dir, name) }

func (s *subject) write(name string, data []byte) error {
	return errors.Join(os.MkdirAll(filepath.Dir(s.path(name)), 0o700), os.WriteFile(s.path(name), data, 0o600))
}

func (s *subject) isProxy() bool { return s.argv != nil }

// start returns the time until path is first answered.
func (s *subject) start(path string) (time.Duration, error) {
	began := time.Now()
	if s.isProxy() {
		log, err := os.Create(s.path("log"))
		if err != nil {
			return 0, err
		}
		defer log.Close()
		s.cmd = env.Command(context.Background(), s.argv[0], s.argv[1:]...)
		s.cmd.Stdout, s.cmd.Stderr = log, log
		if err := s.cmd.Start(); err != nil {
			return 0, err
		}
		s.pid = s.cmd.Process.Pid
	}
	var err error
	for ; time.Since(began) < time.Minute; time.Sleep(time.Millisecond) {
		if err = s.connect(); err == nil {
			if _, _, err = s.get(path); err == nil {
				return time.Since(began), nil
			}
		}
	}
	log, _ := os.ReadFile(s.path("log"))
	return 0, fmt.Errorf("%s does not answer: %w\n%s", s.name, err, log[max(0, len(log)-2000):])
}

func (s *subject) connect() (err error) {
	if s.transport != nil {
		return nil
	}
	if s.caFile != "" {
		if s.endpoint.CAPEM, err = os.ReadFile(s.caFile); err != nil {
			return err
		}
	}
	s.transport, err = s.endpoint.Transport(s.w.node)
	return err
}

func (s *subject) stop() {
	if s.transport != nil {
		s.transport.CloseIdleConnections()
	}
	if cmd := s.cmd; cmd != nil {
		defer time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		s.cmd = nil
	}
}

func (s *subject) close() {
	s.stop()
	s.link.Close()
	for _, port := range s.ports {
		port.Release()
	}
	_ = os.RemoveAll(s.dir)
}

func (s *subject) open(ctx context.Context, path string) (io.ReadCloser, error) {
	return s.openAs(ctx, s.transport, kubelet, path)
}

func (s *subject) openAs(ctx context.Context, transport http.RoundTripper, program, path string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.endpoint.URL+path, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", s.w.accept)
	req.Header.Set("User-Agent", program+"/v1.34.3")
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode == http.StatusTooManyRequests {
		return nil, errors.Join(fmt.Errorf("%s answered %s: %w", s.name, path, errTooManyRequests), resp.Body.Close())
	}
	if resp.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("%s answered %s with status %d", s.name, path, resp.StatusCode), resp.Body.Close())
	}
	return resp.Body, nil
}

// get returns the size of an answer, and how long it took to its last byte.
func (s *subject) get(path string) (int64, time.Duration, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	began := time.Now()
	body, err := s.open(ctx, path)
	if err != nil {
		return 0, 0, err
	}
	defer body.Close()
	size, err := io.Copy(io.Discard, body)
	return size, time.Since(began), err
}

// list fails for an answer that is too short to hold every object.
func (s *subject) list() (time.Duration, error) {
	size, took, err := s.get(listPath)
	if err == nil && size < int64(s.w.objects)*valueBytes {
		err = fmt.Errorf("%s gave a list of only %d bytes", s.name, size)
	}
	return took, err
}

// continueToken finds one of Holdfast's in either encoding.
var continueToken = regexp.MustCompile(`holdfast\.[\w-]+`)

// listInPages reads Holdfast's cache as kubectl does.
func (s *subject) listInPages() (time.Duration, error) {
	const limit = 500
	began, token := time.Now(), ""
	var page bytes.Buffer
	for left := s.w.objects; left > 0; left -= limit {
		body, err := s.open(context.Background(), fmt.Sprintf("%s?limit=%d&continue=%s", collection, limit, token))
		if err != nil {
			return 0, err
		}
		page.Reset()
		if _, err := page.ReadFrom(body); errors.Join(err, body.Close()) != nil || page.Len() < min(left, limit)*valueBytes {
			return 0, errors.Join(errors.New("a page is too short"), err)
		}
		if token = string(continueToken.Find(page.Bytes()[:1<<10])); (token != "") != (left > limit) {
			return 0, fmt.Errorf("the continue token is %q with %d objects to go", token, left)
		}
	}
	return time.Since(began), nil
}

// awaitEvents reads a watch until it has shown each update.
func awaitEvents(body io.Reader, updates int) error {
	marker, chunk, tail := []byte("MODIFIED"), make([]byte, 64<<10), 0
	for updates > 0 {
		n, err := body.Read(chunk[tail:])
		n += tail
		if updates -= bytes.Count(chunk[:n], marker); err != nil && updates > 0 {
			return err
		}
		tail = copy(chunk, chunk[max(0, n-len(marker)+1):n])
	}
	return nil
}
