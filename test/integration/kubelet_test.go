package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"
)

// addKubelet registers the test's node, with a pod named app, and stands in for the
// kubelet behind the API server. Its streams echo, and its log has the lines sent to it.
func (f *fixture) addKubelet() (logLines chan<- string) {
	f.t.Helper()
	lines := make(chan string, 1)
	mux := http.NewServeMux()
	mux.HandleFunc("/exec/", echo("v4.channel.k8s.io", corev1.StreamTypeStdin, corev1.StreamTypeStdout))
	mux.HandleFunc("/attach/", echo("v4.channel.k8s.io", corev1.StreamTypeStdin, corev1.StreamTypeStdout))
	mux.HandleFunc("/portForward/", echo("portforward.k8s.io", corev1.StreamTypeData, corev1.StreamTypeData))
	mux.HandleFunc("/containerLogs/", func(w http.ResponseWriter, r *http.Request) {
		for {
			select {
			case line := <-lines:
				_, _ = fmt.Fprintln(w, line)
				_ = http.NewResponseController(w).Flush()
			case <-r.Context().Done():
				return
			}
		}
	})
	addr := netip.MustParseAddrPort(f.serveTLS(f.cluster.CA, mux))
	f.create("/api/v1/nodes", &corev1.Node{ObjectMeta: named(f.ns), Status: corev1.NodeStatus{
		Addresses:       []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: addr.Addr().String()}},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(addr.Port())}},
	}})
	f.create(f.path("pods"), newPod("app", f.ns))
	return lines
}

// echo upgrades to SPDY, and copies the stream of one type to that of another.
func echo(protocol, from, to string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
			return
		}
		opened := make(chan httpstream.Stream, 8)
		conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(s httpstream.Stream, replySent <-chan struct{}) error {
			go func() {
				<-replySent
				opened <- s
			}()
			return nil
		})
		if conn == nil {
			return
		}
		defer conn.Close()
		streams := map[string]httpstream.Stream{}
		for streams[from] == nil || streams[to] == nil || streams[corev1.StreamTypeError] == nil {
			select {
			case s := <-opened:
				streams[s.Headers().Get(corev1.StreamType)] = s
			case <-conn.CloseChan():
				return
			}
		}
		_, _ = io.Copy(streams[to], streams[from])
		_ = streams[to].Close()
		_, _ = io.WriteString(streams[corev1.StreamTypeError], `{"status":"Success"}`)
		_ = streams[corev1.StreamTypeError].Close()
		<-conn.CloseChan()
	}
}
