package daemon

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/controller"
	"github.com/holdfast-edge/holdfast/pkg/internal/proxy"
)

// drainFor is how long requests in flight get to finish. Watches end at once.
const drainFor = 5 * time.Second

// endpoint is a listener and its server.
type endpoint struct {
	listener net.Listener
	server   *http.Server
}

// stallLimit bounds a handshake, a request's head, and a connection's taking none of the bytes that wait for it.
const stallLimit = 30 * time.Second

func (d *daemon) newServer(handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		ConnContext:       proxy.ConnContext,
		MaxHeaderBytes:    proxy.MaxHeaderBytes,
		ReadHeaderTimeout: stallLimit,
		IdleTimeout:       5 * time.Minute,
		ErrorLog:          slog.NewLogLogger(d.Log.Handler(), slog.LevelDebug),
		HTTP2: &http.HTTP2Config{
			// kubelet has a watch for each Secret and ConfigMap.
			MaxConcurrentStreams: 1000,
			// Each connection keeps a buffer as large as its largest frame.
			MaxReadFrameSize: 16 << 10,
			// This is far below the connection's 1 MiB, so that one body which waits for upstream holds up no other.
			MaxReceiveBufferPerStream: 64 << 10,
			WriteByteTimeout:          stallLimit,
		},
	}
}

// newAdminServer serves the admin port, whose requests and answers are all small.
func (d *daemon) newAdminServer(handler http.Handler) *http.Server {
	server := d.newServer(handler)
	server.MaxHeaderBytes, server.ReadTimeout, server.WriteTimeout = 16<<10, stallLimit, stallLimit
	return server
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	listener, err := (&net.ListenConfig{}).Listen(ctx, "tcp", address)
	return listener, explainListen(err)
}

func explainListen(err error) error {
	if err != nil {
		return fmt.Errorf("%w; free that address, or name another", err)
	}
	return nil
}

func (d *daemon) newProxyServer(ctx context.Context) (*http.Server, error) {
	host, _, _ := net.SplitHostPort(d.Config.Listen)
	certificate, err := d.authority.Serving(net.ParseIP(host), d.podAddress().Addr().AsSlice())
	if err != nil {
		return nil, err
	}
	d.proxy = d.newProxy(ctx)
	server := d.newServer(d.proxy)
	server.TLSConfig = &tls.Config{
		MinVersion:   tls.VersionTLS12,
		Certificates: []tls.Certificate{certificate},
		// The handshake proves possession of the key. Whether the certificate counts is decided for each request.
		ClientAuth:             tls.RequestClientCert,
		SessionTicketsDisabled: true,
	}
	return server, nil
}

// endpoints opens every listener, the proxy's first. With an error it returns those that the caller must close.
func (d *daemon) endpoints(ctx context.Context) (endpoints []endpoint, err error) {
	c := d.Config
	proxyServer, err := d.newProxyServer(ctx)
	if err != nil {
		return nil, err
	}
	listener, err := listen(ctx, c.Listen)
	if err != nil {
		return nil, c.FieldError("listen", "listen", err)
	}
	endpoints = append(endpoints, endpoint{listener, proxyServer})
	if c.PodAccess {
		forPods, err := d.listenForPods(ctx, proxyServer)
		if err != nil {
			return endpoints, c.FieldError("pod-access", "podAccess", err)
		}
		endpoints = append(endpoints, forPods...)
	}
	listener, err = admin.ListenOnSocket(ctx, c.StateDir)
	if err == nil {
		endpoints = append(endpoints, endpoint{listener, d.newServer(admin.NewSocketHandler(d.control()))})
	} else {
		d.Log.Warn("holdfast status, check and cache will not work", "error", err)
	}
	listener, err = listen(ctx, c.AdminListen)
	if err != nil {
		return endpoints, c.FieldError("admin-listen", "adminListen", err)
	}
	ready := func() error {
		if ctx.Err() != nil {
			return errors.New("shutting down")
		}
		return nil
	}
	handler := admin.NewHandler(admin.Options{
		Status: d.status, Metrics: d.metrics.Handler(), Manager: d.manager, Ready: ready,
	})
	return append(endpoints, endpoint{proxy.LimitIdle(listener), d.newAdminServer(handler)}), nil
}

// serve starts the controllers and the servers, and shuts the servers down when ctx ends or one of them fails.
func (d *daemon) serve(ctx context.Context) error {
	limitMemory()
	if err := d.manager.Start(ctx, controller.BeforeServing); err != nil {
		return err
	}
	endpoints, err := d.endpoints(ctx)
	if err == nil && d.site != nil {
		var stopSite func()
		stopSite, err = d.startSite(ctx)
		defer stopSite()
	}
	if err != nil {
		for _, e := range endpoints {
			_ = e.listener.Close()
		}
		return err
	}
	failed := make(chan error, len(endpoints))
	for _, e := range endpoints {
		secure := e.server.TLSConfig != nil
		go func() {
			if secure {
				failed <- e.server.ServeTLS(proxy.LimitIdle(batchingListener{e.listener}), "", "")
			} else {
				failed <- e.server.Serve(e.listener)
			}
		}()
	}
	d.Log.Info("serving", "listen", endpoints[0].listener.Addr().String(), "admin", d.Config.AdminListen)
	_, _ = systemd.SdNotify(false, systemd.SdNotifyReady)
	err = d.manager.Start(ctx, controller.AfterServing)
	if err == nil {
		err = d.awaitEnd(ctx, failed)
	}
	d.Log.Info("stopping")
	d.shutDown(ctx, endpoints)
	return err
}

// awaitEnd feeds systemd's watchdog until the run ends. It reads the status first, which takes every major lock, so
// that a deadlock stops the feeding.
func (d *daemon) awaitEnd(ctx context.Context, failed <-chan error) error {
	var feed <-chan time.Time
	if interval, _ := systemd.SdWatchdogEnabled(false); interval > 0 {
		feed = time.Tick(interval / 3)
	}
	for {
		select {
		case <-feed:
			d.status()
			_, _ = systemd.SdNotify(false, systemd.SdNotifyWatchdog)
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		}
	}
}

func (d *daemon) shutDown(ctx context.Context, endpoints []endpoint) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainFor)
	defer cancel()
	var group sync.WaitGroup
	for _, e := range endpoints {
		group.Go(func() {
			if e.server.Shutdown(ctx) != nil {
				_ = e.server.Close()
			}
		})
	}
	group.Wait()
	d.proxy.AwaitWebSockets(ctx)
}
