package integration

import (
	"bufio"
	"io"
	"net/http"
	"net/url"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

var websockets = map[string]bool{"SPDY": false, "WebSocket": true}

func (f *fixture) podURL(subresource string) (*rest.Config, *url.URL) {
	f.t.Helper()
	address, err := url.Parse(f.holdfast.URL + f.path("pods", "app", subresource))
	check(f.t, err)
	return f.holdfast.Config(f.cluster.Admin), address
}

// wantEcho holds a dialogue, which only works if both directions stream.
func wantEcho(t *testing.T, out io.Writer, in io.Reader) {
	t.Helper()
	lines := bufio.NewReader(in)
	for _, line := range []string{"first\n", "second\n"} {
		_, err := io.WriteString(out, line)
		check(t, err)
		got, err := lines.ReadString('\n')
		check(t, err)
		wantEqual(t, "the echo", got, line)
	}
}

func (f *fixture) wantQuickError(attempt func() error) {
	f.t.Helper()
	within(f.t, answerBound, func() {
		if attempt() == nil {
			f.t.Fatal("it succeeded offline")
		}
	})
}

func TestExecAndAttachPassThrough(t *testing.T) {
	t.Parallel()
	inParallel(t, websockets, func(t *testing.T, websocket bool) {
		f := start(t)
		f.addKubelet()
		session := func(subresource string, options remotecommand.StreamOptions) error {
			config, address := f.podURL(subresource)
			executor, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, address)
			if websocket {
				executor, err = remotecommand.NewWebSocketExecutor(config, http.MethodGet, address.String())
			}
			if err != nil {
				return err
			}
			return executor.StreamWithContext(f.deadline(), options)
		}
		subresources := []string{"exec?command=cat&stdin=true&stdout=true", "attach?stdin=true&stdout=true"}
		for _, subresource := range subresources {
			stdin, typed := io.Pipe()
			shown, stdout := io.Pipe()
			ended := make(chan error, 1)
			go func() {
				err := session(subresource, remotecommand.StreamOptions{Stdin: stdin, Stdout: stdout})
				stdin.CloseWithError(err)
				stdout.CloseWithError(err)
				ended <- err
			}()
			wantEcho(t, typed, shown)
			check(t, typed.Close())
			check(t, <-ended)
		}
		f.cut()
		for _, subresource := range subresources {
			f.wantQuickError(func() error {
				return session(subresource, remotecommand.StreamOptions{Stdin: http.NoBody, Stdout: io.Discard})
			})
		}
	})
}

func TestPortForwardPassesThrough(t *testing.T) {
	t.Parallel()
	inParallel(t, websockets, func(t *testing.T, websocket bool) {
		f := start(t)
		f.addKubelet()
		dial := func() (httpstream.Connection, error) {
			config, address := f.podURL("portforward")
			transport, upgrader, err := spdy.RoundTripperFor(config)
			check(t, err)
			dialer := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, address)
			if websocket {
				dialer, err = portforward.NewSPDYOverWebsocketDialerForStreaming(address, config)
				check(t, err)
			}
			conn, _, err := dialer.Dial(portforward.PortForwardProtocolV1Name)
			return conn, err
		}
		conn, err := dial()
		check(t, err)
		defer conn.Close()
		conn.SetIdleTimeout(patience)
		open := func(streamType string) httpstream.Stream {
			header := http.Header{}
			header.Set(corev1.StreamType, streamType)
			s, err := conn.CreateStream(header)
			check(t, err)
			return s
		}
		open(corev1.StreamTypeError)
		data := open(corev1.StreamTypeData)
		wantEcho(t, data, data)

		f.cut()
		f.wantQuickError(func() error {
			_, err := dial()
			return err
		})
	})
}

func TestFollowedLogPassesThrough(t *testing.T) {
	t.Parallel()
	f := start(t)
	written := f.addKubelet()
	path := f.path("pods", "app", "log?follow=true")
	written <- "first"
	log, err := f.operator.open(f.deadline(), http.MethodGet, path, nil)
	check(t, err)
	defer log.Body.Close()
	lines := bufio.NewScanner(log.Body)
	lines.Scan()
	wantEqual(t, "the first line", lines.Text(), "first")
	written <- "second"
	lines.Scan()
	wantEqual(t, "the second line", lines.Text(), "second")

	f.cut()
	within(t, answerBound, func() { f.operator.get(path).wantRefused() })
}
