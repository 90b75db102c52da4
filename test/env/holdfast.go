package env

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// Holdfast is `holdfast serve` as a child process. It keeps its state folder
// and ports from one Start to the next.
type Holdfast struct {
	*Process
	// Endpoint is the proxy port. Its CA is known after Start.
	Endpoint
	StateDir string
	// Args follow the flags for the state folder and the ports. The rewrite
	// reachable-endpoints is off unless they, or their --config, name it.
	Args []string
	// Env is added to the environment.
	Env []string

	logFile      string
	proxy, admin *Port
}

// NewHoldfast prepares a Holdfast that keeps its state and its log under dir.
func NewHoldfast(dir string, args ...string) (*Holdfast, error) {
	proxy, err := ReservePort()
	if err != nil {
		return nil, err
	}
	admin, err := ReservePort()
	if err != nil {
		proxy.Release()
		return nil, err
	}
	return &Holdfast{
		Endpoint: Endpoint{URL: "https://" + proxy.Addr()},
		StateDir: filepath.Join(dir, "state"), Args: args,
		logFile: filepath.Join(dir, "holdfast.log"), proxy: proxy, admin: admin,
	}, nil
}

// Addr returns the host and port of the proxy.
func (h *Holdfast) Addr() string { return h.proxy.Addr() }

// AdminAddr returns the host and port of health, metrics and status.
func (h *Holdfast) AdminAddr() string { return h.admin.Addr() }

// CommandLine returns the arguments that Start runs the binary with.
func (h *Holdfast) CommandLine() []string {
	own := []string{"serve", "--state-dir", h.StateDir, "--listen", h.Addr(), "--admin-listen", h.AdminAddr()}
	return slices.Concat(own, withoutProbes(h.Args), h.Args)
}

// Start runs Holdfast and waits for its /readyz.
func (h *Holdfast) Start() error {
	path, err := Binary()
	if err != nil {
		return err
	}
	cmd := Command(context.Background(), path, h.CommandLine()...)
	cmd.Env = append(cmd.Env, h.Env...)
	if h.Process, err = startProcess(cmd, h.logFile); err != nil {
		return err
	}
	if err := h.awaitReady(answers(plainTransport, "http://"+h.AdminAddr()+"/readyz")); err != nil {
		return err
	}
	h.CAPEM, err = os.ReadFile(filepath.Join(h.StateDir, "pki", "ca.crt"))
	return err
}

// Restart stops Holdfast gracefully and starts it again.
func (h *Holdfast) Restart() error {
	if err := h.Stop(); err != nil {
		return err
	}
	return h.Start()
}

// Close stops Holdfast for good. It fails if any run met a data race or a panic.
func (h *Holdfast) Close() (err error) {
	defer h.proxy.Release()
	defer h.admin.Release()
	if h.Process == nil {
		return nil
	}
	if h.Running() {
		err = h.Stop()
	}
	log := h.Log()
	for _, sign := range []string{"WARNING: DATA RACE", "panic: ", "panic serving", "fatal error: "} {
		if start := strings.Index(log, sign); start >= 0 {
			return errors.Join(err, fmt.Errorf("holdfast logged:\n%.8000s", log[start:]))
		}
	}
	return err
}

// Admin returns the body of a path on the admin port, which must answer 200.
func (h *Holdfast) Admin(path string) ([]byte, error) {
	return fetch(plainTransport, "http://"+h.AdminAddr()+path)
}

// Status reads /v1/status.
func (h *Holdfast) Status() (Status, error) {
	var status Status
	body, err := h.Admin("/v1/status")
	if err == nil {
		err = json.Unmarshal(body, &status)
	}
	return status, err
}

// Metric returns the sum of a metric's series that have all the labels, each given as name="value".
func (h *Holdfast) Metric(name string, labels ...string) (float64, error) {
	body, err := h.Admin("/metrics")
	if err != nil {
		return 0, err
	}
	sum, found := 0.0, false
	for line := range strings.Lines(string(body)) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") || !containsAll(line, labels) {
			continue
		}
		words := strings.Fields(line)
		value, err := strconv.ParseFloat(words[len(words)-1], 64)
		if err != nil {
			return 0, err
		}
		sum, found = sum+value, true
	}
	if !found {
		return 0, fmt.Errorf("no series of %s has the labels %v", name, labels)
	}
	return sum, nil
}

func containsAll(s string, parts []string) bool {
	for _, part := range parts {
		if !strings.Contains(s, part) {
			return false
		}
	}
	return true
}
