package integration

import (
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
)

// probe runs the readiness probe of the DaemonSet's pod, whose settings name that admin port.
func (f *fixture) probe(adminListen string, flags ...string) outcome {
	f.t.Helper()
	file := f.writeFile("probed.yaml", configHeader+"adminListen: '"+adminListen+"'\n")
	return f.runHoldfast(append([]string{"ready", "--config", file}, flags...)...)
}

func TestReadyFollowsHoldfastAndNotTheLink(t *testing.T) {
	t.Parallel()
	f := start(t)
	address := f.holdfast.AdminAddr()
	_, port, err := net.SplitHostPort(address)
	check(t, err)
	for _, host := range []string{"127.0.0.1", "localhost", "", "0.0.0.0", "::"} {
		f.probe(net.JoinHostPort(host, port)).wantSuccess(t)
	}
	f.probe(address, "--min-uptime=1h").wantOneLineError(t, "less than 1h")
	eventually(t, func() error { return f.probe(address, "--min-uptime=1s").err })

	check(t, f.holdfast.Freeze())
	frozen := f.probe(address)
	check(t, f.holdfast.Thaw())
	frozen.wantOneLineError(t, address, "deadline")

	f.cut()
	f.holdfast.Kill()
	f.probe(address).wantOneLineError(t, address, "refused")
	f.boot().probe(address).wantSuccess(t)
}

func TestReadyTakesNoOtherProgramForHoldfast(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer other.Close()
	f.probe(other.Listener.Addr().String()).wantOneLineError(t, "is not", "Holdfast")
	f.probe("nowhere").wantOneLineError(t, "adminListen", "nowhere")
}
