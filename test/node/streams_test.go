//go:build node

package node_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/node/rig"
)

// streams runs kubectl on the node, so that each stream goes through Holdfast
// and the API server to the real kubelet.
type streams struct {
	web *web
	// kubeconfig points at Holdfast.
	kubeconfig string
}

// protocol is a way for kubectl to upgrade a connection.
type protocol struct {
	name       string
	webSockets bool
}

var protocols = []protocol{{name: "SPDY"}, {name: "WebSocket", webSockets: true}}

func newStreams(t *testing.T, w *web) streams {
	t.Helper()
	const direct = "/etc/kubernetes/operator.conf"
	w.node.WriteFile(t, direct, w.cluster.TokenKubeconfig(t, w.cluster.Token(t, "operator-"+w.name, "cluster-admin")))
	return streams{web: w, kubeconfig: w.node.PointAtHoldfast(t, direct)}
}

// kubectl logs at level 6, which shows each request with its method and status.
func (s streams) kubectl(p protocol, args ...string) []string {
	return append([]string{
		"env", fmt.Sprint("KUBECTL_REMOTE_COMMAND_WEBSOCKETS=", p.webSockets), fmt.Sprint("KUBECTL_PORT_FORWARD_WEBSOCKETS=", p.webSockets),
		"kubectl", "--kubeconfig", s.kubeconfig, "--v=6",
	}, args...)
}

// upgraded checks kubectl's log, because kubectl quietly falls back from
// WebSocket, which is a GET, to SPDY, which is a POST.
func (p protocol) upgraded(log string) error {
	method := "POST"
	if p.webSockets {
		method = "GET"
	}
	if !regexp.MustCompile(`verb="` + method + `".*101 Switching Protocols`).MatchString(log) {
		return fmt.Errorf("kubectl did not upgrade to %s:\n%s", p.name, log)
	}
	return nil
}

func (s streams) workOnline(t *testing.T) {
	t.Helper()
	for _, p := range protocols {
		s.exec(t, p)
		s.portForward(t, p)
	}
	s.followLogs(t)
}

func (s streams) exec(t *testing.T, p protocol) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	withLog := append([]string{"sh", "-c", `exec "$@" 2>&1`, "sh"}, s.kubectl(p, "exec", "-i", s.web.name, "--", "sh", "-c", `read word; echo "$word, $(hostname)"`)...)
	out, err := s.web.node.Try(ctx, strings.NewReader("hello\n"), withLog...)
	if err != nil {
		t.Fatalf("%v%s", err, out)
	}
	rig.Must(t, expectWithin(out, "hello, "+s.web.name, p.upgraded(out)))
}

func (s streams) portForward(t *testing.T, p protocol) {
	t.Helper()
	output := s.web.node.Background(t, s.kubectl(p, "port-forward", "--address=127.0.0.1", s.web.name, ":80")...)
	listening := regexp.MustCompile(`Forwarding from (\S+) `)
	rig.Eventually(t, patience, "port-forward by "+p.name, func(ctx context.Context) error {
		match := listening.FindStringSubmatch(output())
		if match == nil {
			return fmt.Errorf("kubectl has printed:\n%s", output())
		}
		body, err := s.web.node.Get(ctx, "http://"+match[1]+"/secret/value")
		return expect(body, "secret of "+s.web.name, err)
	})
	rig.Must(t, p.upgraded(output()))
}

// followLogs makes the pod log a second line only once the first has arrived,
// which a proxy that buffers would never deliver.
func (s streams) followLogs(t *testing.T) {
	t.Helper()
	output := s.web.node.Background(t, s.kubectl(protocol{}, "logs", "--follow", s.web.name)...)
	for _, path := range []string{"/config/value", "/scratch/note"} {
		_, err := s.web.get(t.Context(), path)
		rig.Must(t, err)
		rig.Eventually(t, patience, "logs --follow shows "+path, func(context.Context) error {
			return expectWithin(output(), "url:"+path, nil)
		})
	}
}

// failOffline expects Holdfast's 503, well before any time-out of kubectl's own.
func (s streams) failOffline(t *testing.T) {
	t.Helper()
	const quick = 10 * time.Second
	// A newer kubectl asks for the log again until this timeout.
	commands := [][]string{s.kubectl(protocol{}, "logs", "--follow", "--pod-running-timeout=2s", s.web.name)}
	for _, p := range protocols {
		commands = append(commands, s.kubectl(p, "exec", s.web.name, "--", "hostname"), s.kubectl(p, "port-forward", s.web.name, ":80"))
	}
	refused := regexp.MustCompile(`/pods/` + s.web.name + `/(exec|portforward|log)\b.*503 Service Unavailable`)
	for _, command := range commands {
		ctx, cancel := context.WithTimeout(t.Context(), quick)
		_, err := s.web.node.Try(ctx, nil, command...)
		late := ctx.Err() != nil
		cancel()
		if err == nil || late || !refused.MatchString(err.Error()) {
			t.Fatalf("offline, %v must be refused within %s, but the result was: %v", command, quick, err)
		}
	}
}
