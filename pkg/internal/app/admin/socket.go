package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gorilla/mux"

	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/override"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// The routes of the socket, which only the owner of the state folder can reach.
const (
	StatusPath  = "/v1/status"
	CheckPath   = "/v1/check"
	CachePath   = "/v1/cache"
	AddonsPath  = "/v1/addons"
	RestartPath = "/v1/addons/restart"

	socketName = "admin.sock"
)

// Control is what the socket gives access to.
type Control struct {
	Support
	Status func() status.Status
	Check  func(context.Context) check.Report
	Addons func(context.Context) []check.Addon
	// RestartAddon goes through the daemon, because the pod that installs Holdfast cannot reach the container runtime.
	RestartAddon func(ctx context.Context, namespace, name string) error
	List         func(context.Context, Filter) []View
	Purge        func(context.Context, Filter) Purged

	Release    func(context.Context, ObjectName) (Released, error)
	Console    func(context.Context, ConsoleRequest) (Console, error)
	RestartPod func(context.Context, ObjectName) (struct{}, error)
	Override   func(context.Context, OverrideRequest) (override.Result, error)
}

// Restarted is the answer to a restart of an add-on.
type Restarted struct {
	Error string `json:"error,omitempty"`
}

// NewSocketHandler returns the handler of the socket.
func NewSocketHandler(c Control) http.Handler {
	router := mux.NewRouter()
	router.Handle(StatusPath, controller.JSONPage(c.Status)).Methods(http.MethodGet)
	router.Handle(ConfigPath, controller.JSONPage(c.Config)).Methods(http.MethodGet)
	router.Handle(LogPath, controller.JSONPage(c.Log)).Methods(http.MethodGet)
	router.Handle(CheckPath, unfilteredPage(c.Check)).Methods(http.MethodGet)
	router.Handle(AddonsPath, unfilteredPage(c.Addons)).Methods(http.MethodGet)
	router.Handle(RestartPath, page(func(ctx context.Context, pod Filter) (result Restarted) {
		if err := c.RestartAddon(ctx, pod.Namespace, pod.Name); err != nil {
			result.Error = err.Error()
		}
		return result
	})).Methods(http.MethodPost)
	router.Handle(ReleasePath, action(c.Release)).Methods(http.MethodPost)
	router.Handle(ConsolePath, action(c.Console)).Methods(http.MethodPost)
	router.Handle(RestartPodPath, action(c.RestartPod)).Methods(http.MethodPost)
	router.Handle(OverridePath, action(c.Override)).Methods(http.MethodPost)
	router.Handle(CachePath, page(c.List)).Methods(http.MethodGet)
	router.Handle(CachePath, page(c.Purge)).Methods(http.MethodDelete)
	return router
}

func page[T any](read func(context.Context, Filter) T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		controller.JSONPage(func() T { return read(r.Context(), filterFrom(r.URL.Query())) }).ServeHTTP(w, r)
	}
}

func unfilteredPage[T any](read func(context.Context) T) http.HandlerFunc {
	return page(func(ctx context.Context, _ Filter) T { return read(ctx) })
}

// withSocketPath calls use with a path to the socket. A socket's path may have only about a hundred bytes, so a longer
// one is reached through an open descriptor of its folder.
func withSocketPath(stateDir string, use func(path string) error) error {
	path := filepath.Join(stateDir, socketName)
	if len(path) < 100 {
		return use(path)
	}
	dir, err := os.Open(stateDir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), socketName))
}

// ListenOnSocket replaces any socket that is there, so the caller must hold the state folder's lock.
func ListenOnSocket(ctx context.Context, stateDir string) (listener net.Listener, err error) {
	err = withSocketPath(stateDir, func(path string) error {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		listener, err = (&net.ListenConfig{}).Listen(ctx, "unix", path)
		if err != nil {
			return err
		}
		if unix, ok := listener.(*net.UnixListener); ok {
			// By the time of Close, the descriptor in such a path may stand for another folder.
			unix.SetUnlinkOnClose(!strings.HasPrefix(path, "/proc/"))
		}
		if err := os.Chmod(path, 0o600); err != nil {
			return errors.Join(err, listener.Close())
		}
		return nil
	})
	return listener, err
}

// Ask makes one request of the Holdfast that runs on the state folder.
func Ask[T any](ctx context.Context, stateDir, method, path string, filter Filter) (T, error) {
	return roundTrip[T](ctx, stateDir, method, path+"?"+filter.query().Encode(), nil)
}

func roundTrip[T any](ctx context.Context, stateDir, method, uri string, body io.Reader) (answer T, err error) {
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = withSocketPath(stateDir, func(path string) error {
			conn, err = (&net.Dialer{}).DialContext(ctx, "unix", path)
			return err
		})
		return conn, err
	}
	transport := &http.Transport{DisableKeepAlives: true, DialContext: dial}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, "http://holdfast"+uri, body)
	if err != nil {
		return answer, err
	}
	resp, err := transport.RoundTrip(req)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return answer, fmt.Errorf("%w; run this as root", err)
	case err != nil:
		return answer, fmt.Errorf("no Holdfast answers in %s (%w); start it, or pass its --state-dir", stateDir, err)
	}
	defer resp.Body.Close()
	if resp.StatusCode == http.StatusUnprocessableEntity {
		refusal, err := io.ReadAll(resp.Body)
		return answer, cmp.Or(err, errors.New(strings.TrimSpace(string(refusal))))
	}
	if resp.StatusCode != http.StatusOK {
		return answer, fmt.Errorf("the running Holdfast answered with status %d; use the command of the same version",
			resp.StatusCode)
	}
	err = json.NewDecoder(resp.Body).Decode(&answer)
	return answer, err
}
