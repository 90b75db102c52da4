package console

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/holdfast-edge/holdfast/pkg/internal/node/cri"
)

// For exec and port-forward the runtime gives a URL that can be used once, and speaks kubectl's protocol there. kubelet
// does no more with it than this file does.

func (x *call) serveExec(namespace, name string) error {
	pod, err := x.localPod(namespace, name)
	if err != nil {
		return err
	}
	defer pod.close()
	query := x.r.URL.Query()
	status, err := pod.container(query.Get("container"))
	switch {
	case err != nil:
		return err
	case status.State.Running == nil:
		return apierrors.NewBadRequest(fmt.Sprintf("the container %q is not running", status.Name))
	case query.Get("command") == "":
		return apierrors.NewBadRequest("exec needs a command")
	}
	target, err := pod.runtime.Exec(x.r.Context(), cri.IDOf(status.ContainerID), cri.ExecOptions{
		Command: query["command"], TTY: isSet(query, "tty"),
		Stdin: isSet(query, "stdin"), Stdout: isSet(query, "stdout"), Stderr: isSet(query, "stderr"),
	})
	if err != nil {
		return err
	}
	// The arguments are left out, since they may hold a password.
	return x.connect(target, func() {
		message := fmt.Sprintf("The console ran %.100q in the container %s", query.Get("command"), status.Name)
		x.options.Record(pod.reference(), "ConsoleExec", message)
	})
}

func (x *call) servePortForward(namespace, name string) error {
	pod, err := x.localPod(namespace, name)
	if err != nil {
		return err
	}
	defer pod.close()
	target, err := pod.runtime.PortForward(x.r.Context(), pod.runtimeUID())
	if err != nil {
		return err
	}
	return x.connect(target, func() {
		x.options.Record(pod.reference(), "ConsolePortForward", "The console forwarded ports to the pod")
	})
}

// connect calls connected if the runtime takes the upgrade. kubectl tries a WebSocket first, and SPDY if that is
// refused.
func (x *call) connect(address string, connected func()) error {
	target, err := url.Parse(address)
	if err != nil {
		return err
	}
	relay := &httputil.ReverseProxy{
		Transport: &http.Transport{DisableKeepAlives: true},
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL, r.Out.Host = target, ""
			r.Out.Header.Del("Authorization")
		},
		ModifyResponse: func(response *http.Response) error {
			if x.begun = true; response.StatusCode == http.StatusSwitchingProtocols {
				connected()
			}
			return nil
		},
		ErrorHandler: func(_ http.ResponseWriter, _ *http.Request, cause error) {
			if !x.begun {
				err = fmt.Errorf("the container runtime's streaming server does not answer: %w", cause)
			}
		},
	}
	relay.ServeHTTP(x.w, x.r)
	return err
}
