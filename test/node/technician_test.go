//go:build node

package node_test

import (
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/test/node/rig"
	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

//go:embed testdata/technician.yaml
var technicianManifests string

// The headings of docs/technician.md.
const (
	openConsole = "1. Open the console"
	findPod     = "2. Find the failing pod"
	readLog     = "3. Read its log"
	lookInside  = "4. Look inside"
	mendSetting = "5. Change the setting, and restart the pod"
	watchPods   = "6. See it become Ready"
	undoChange  = "If that was the wrong change"
	askForHelp  = "If you need help"
	findEvents  = "In the cloud, once the link is back"
	makeItLast  = "Making the change last"
)

const oldPrinter, newPrinter = "192.168.1.50", "192.168.1.60"

// TestTechnician follows docs/technician.md on a node that has rebooted offline, and tries the rest of the console on
// the way.
func TestTechnician(t *testing.T) {
	t.Parallel() // It mostly waits.
	v := newVisit(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"the devices move during a power cut", v.moveDevices},
		{"find the failing pod", v.diagnose},
		{"logs", v.readLogs},
		{"exec and port-forward", v.useStreams},
		{"what the console may not do", v.isConfined},
		{"override and restart", v.mendTill},
		{"a crash loop", v.mendScale},
		{"the bundle", v.makeBundle},
		{"a second reboot", v.rebootAgain},
		{"Events upstream", v.reconnect},
		{"online", v.workOnline},
		{"upstream ends the overrides", v.changeUpstream},
	} {
		began := time.Now()
		step.run(t)
		t.Logf("%.1f s: %s", time.Since(began).Seconds(), step.name)
	}
	v.guide.requireAllUsed(t)
	requireNoExits(t, v.node)
}

// visit is a technician's visit to a shop.
type visit struct {
	cluster *rig.Cluster
	node    *rig.Node
	guide   guide
	// exports are the guide's lines that later commands in the same shell depend on.
	exports string
	// addresses are those of the pods, by name, since the last boot.
	addresses map[string]string
	boots     int
}

func newVisit(t *testing.T) *visit {
	v := &visit{guide: readGuide(t, "../../docs/technician.md"), cluster: rig.Start(t, rig.Options{})}
	v.node = v.cluster.AddNode(t, "edge", rig.NodeOptions{Holdfast: true})
	t.Cleanup(func() { describeIfFailed(t, v.cluster, v.node) })
	v.node.WriteFile(t, "/var/lib/shop/printer", []byte(oldPrinter))
	v.node.WriteFile(t, "/var/lib/shop/port", []byte("ttyUSB0"))
	v.cluster.Kubectl(t, "create", "namespace", "shop")
	v.cluster.Kubectl(t, "wait", "--for=create", "--namespace=shop", "serviceaccount/default")
	v.cluster.Apply(t, strings.ReplaceAll(technicianManifests, "$IMAGE", image.BusyboxName))
	v.cluster.Kubectl(t, "wait", "--for=condition=Ready", "--namespace=shop", "--timeout=80s", "pods", "--all")
	return v
}

// shell returns the command that runs a script as the technician would.
func (v *visit) shell(script string) []string { return []string{"sh", "-ec", v.exports + script} }

// run runs a script once, and expects each pattern in its output.
func (v *visit) run(t *testing.T, script string, patterns ...string) string {
	t.Helper()
	output := v.node.Run(t, v.shell(script)...)
	rig.Must(t, matchAll(output, nil, patterns...))
	return output
}

// await is run for a script that may have to be repeated.
func (v *visit) await(t *testing.T, script string, patterns ...string) {
	t.Helper()
	rig.Eventually(t, patience, strings.TrimSpace(script), func(ctx context.Context) error {
		output, err := v.node.Try(ctx, nil, v.shell(script)...)
		return matchAll(output, err, patterns...)
	})
}

// background starts a script of one command. The function that it returns waits for a pattern in the output.
func (v *visit) background(t *testing.T, command string) func(pattern string) []string {
	t.Helper()
	output := v.node.Background(t, v.shell("exec "+command)...)
	return func(pattern string) []string {
		t.Helper()
		rig.Eventually(t, patience, strings.TrimSpace(command), func(context.Context) error { return matchAll(output(), nil, pattern) })
		return regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(output())
	}
}

// fails expects an exit code, and words in the complaint.
func (v *visit) fails(t *testing.T, script string, code int, complaint string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	output, err := v.node.Try(ctx, nil, v.shell(script+" 2>&1")...)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != code || !strings.Contains(output, complaint) {
		t.Fatalf("%s: want exit code %d and %q, got %v and:\n%s", script, code, complaint, err, output)
	}
}

// inCloud returns the command that runs a script as the cluster's operator.
func inCloud(script string) []string {
	return []string{"env", "KUBECONFIG=" + rig.AdminKubeconfig, "sh", "-ec", script}
}

func matchAll(text string, err error, patterns ...string) error {
	for _, pattern := range patterns {
		if err == nil && !regexp.MustCompile("(?m)"+pattern).MatchString(text) {
			return fmt.Errorf("nothing matches %s in:\n%s", pattern, text)
		}
	}
	return err
}

// rebootOffline gives the pods addresses that upstream has never heard of, and opens a console.
func (v *visit) rebootOffline(t *testing.T, whileOff func()) {
	v.node.Cut(t)
	v.node.PowerOff()
	whileOff()
	v.boots++
	address := netip.MustParsePrefix(v.node.PodSubnet()).Addr()
	for range 50 * v.boots {
		address = address.Next()
	}
	v.addresses = map[string]string{"till": address.String(), "scale": address.Next().String()}
	v.node.Renumber(t, v.addresses)
	v.node.Boot(t)
	awaitSettled(t, v.node, false)
	script := v.guide.script(t, openConsole)
	v.run(t, script, `^Link +offline`)
	v.exports = strings.Join(regexp.MustCompile(`(?m)^export .*\n`).FindAllString(script, -1), "")
}

// wideRow matches a pod's line in kubectl get pods -A -o wide.
func (v *visit) wideRow(pod, ready, status, restarts string) string {
	return fmt.Sprintf(`^shop +%s +%s +%s +%s( \(\w+ ago\))? +\w+ +%s +edge `, pod, ready, status, restarts, regexp.QuoteMeta(v.addresses[pod]))
}

func (v *visit) moveDevices(t *testing.T) {
	awaitHoldfast(t, v.node, true)
	v.rebootOffline(t, func() {
		v.node.WriteFile(t, "/var/lib/shop/printer", []byte(newPrinter))
		v.node.WriteFile(t, "/var/lib/shop/port", []byte("ttyUSB1"))
	})
}

// diagnose expects nothing that upstream knows: there both pods are Ready, with no restart, at other addresses.
func (v *visit) diagnose(t *testing.T) {
	v.await(t, v.guide.script(t, findPod),
		v.wideRow("till", "0/1", "Running", "1"), v.wideRow("scale", "0/1", "(CrashLoopBackOff|Error)", `[1-9]`),
		`^IP: +`+v.addresses["till"]+`$`, `^ +Restart Count: +1$`, `^ +Ready: +False$`, `^ +Type: +ConfigMap.*\n +Name: +till$`,
		`^ +Warning +Unhealthy .* kubelet .*Readiness probe failed: .*404`)
	v.run(t, v.guide.script(t, readLog), `\Athe till starts\ncannot reach the printer at `+oldPrinter+`\n\z`)
	v.run(t, v.guide.script(t, lookInside), `\A`+oldPrinter, `^  printer: `+oldPrinter+`$`)
}

func (v *visit) readLogs(t *testing.T) {
	v.run(t, "kubectl logs -n shop till --tail=1", `\Acannot reach the printer at \S+\n\z`)
	v.run(t, "kubectl logs -n shop till --previous", `\Athe till starts\nprinting on `+oldPrinter+`\n\z`)
	v.await(t, "kubectl logs -n shop scale", `\Ano scale on ttyUSB0\n\z`)

	// Each line is logged only once the one before it has arrived.
	follower := v.background(t, "kubectl logs -n shop till -f")
	follower("cannot reach the printer")
	for _, path := range []string{"/printer", "/ready"} {
		_, _ = v.node.Get(t.Context(), "http://"+v.addresses["till"]+path) // A 404 is logged too.
		follower("url:" + path)
	}
}

func (v *visit) useStreams(t *testing.T) {
	for _, p := range protocols {
		kubectl := fmt.Sprintf("env KUBECTL_REMOTE_COMMAND_WEBSOCKETS=%t KUBECTL_PORT_FORWARD_WEBSOCKETS=%[1]t kubectl -n shop ", p.webSockets)
		// cat ends only if the end of its input arrives.
		v.run(t, "echo hello | "+kubectl+"exec -i till -- sh -c 'cat; hostname'", `\Ahello\ntill\n\z`)
		v.fails(t, kubectl+"exec till -- sh -c 'echo out of paper >&2; exit 7'", 7, "out of paper")
		// script gives kubectl a terminal.
		v.run(t, `script -qec "`+kubectl+`exec -it till -- sh -c 'test -t 0 && hostname'" /dev/null`, `till\r$`)

		address := v.background(t, kubectl+"port-forward --address=127.0.0.1 till :80")(`Forwarding from (\S+) `)[1]
		served, err := v.node.Do(t.Context(), rig.Request{URL: "http://" + address + "/printer", Timeout: patience})
		rig.Must(t, matchAll(served, err, `\A192\.168\.1\.\d+\n\z`))
	}
}

func (v *visit) isConfined(t *testing.T) {
	v.fails(t, "kubectl get secret -n shop till", 1, "Forbidden")
	v.fails(t, "kubectl delete pod -n shop till", 1, "Forbidden")
	token := v.run(t, "kubectl config view --raw -o jsonpath={..token}", `\A\S{20,}\z`)
	_, err := v.node.KubeletGet(t.Context(), "/pods", token)
	if refusal, ok := errors.AsType[*rig.StatusError](err); !ok || refusal.Code != http.StatusUnauthorized {
		t.Fatalf("kubelet must give 401 to the console's token, but the result was: %v", err)
	}
}

func (v *visit) mendTill(t *testing.T) {
	// The watch starts first here, so that it can show the change only as an event.
	watch := v.background(t, v.guide.script(t, watchPods))
	watch(`^till +0/1 +Running +1 `)
	v.restartTill(t, v.guide.script(t, mendSetting), "1/1", "2")
	watch(`^till +1/1 +Running +2 `)
	v.run(t, v.guide.script(t, readLog), `\Athe till starts\nprinting on `+newPrinter+`\n\z`)
	v.run(t, "holdfast status", `^Override +configmap shop/till.*: printer$`)
	v.fails(t, "holdfast check", 3, "configmap shop/till")
}

// restartTill runs a script that ends with a restart. kubelet takes each for a crash, and left alone would hold the
// container back for 10 s after the first since the boot, and then for 20 s and 40 s.
func (v *visit) restartTill(t *testing.T, script, ready, restarts string) {
	t.Helper()
	asked := time.Now()
	v.run(t, script)
	returned := time.Now()
	// Renumber gives a new sandbox the old one's address, and the node would send its probes to the old MAC for 30 s.
	v.node.Run(t, "ip", "neighbour", "flush", "to", v.addresses["till"])
	v.await(t, "kubectl get pods -A -o wide", v.wideRow("till", ready, "Running", restarts))
	status, err := v.containerOf(t.Context(), "till")
	rig.Must(t, err)
	started := status.State.Running.StartedAt.Sub(asked)
	t.Logf("restart %s: the commands took %.0f s, the container started after %.0f s, and kubectl showed it after %.0f s",
		restarts, returned.Sub(asked).Seconds(), started.Seconds(), time.Since(asked).Seconds())
	if started > 20*time.Second {
		t.Errorf("restart %s has waited for a back-off", restarts)
	}
}

func (v *visit) containerOf(ctx context.Context, name string) (corev1.ContainerStatus, error) {
	var pod corev1.Pod
	output, err := v.node.Try(ctx, nil, v.shell("kubectl get pod -n shop -o json "+name)...)
	if err := errors.Join(err, json.Unmarshal([]byte(output), &pod)); err != nil || len(pod.Status.ContainerStatuses) != 1 {
		return corev1.ContainerStatus{}, errors.Join(err, fmt.Errorf("the pod is %s", output))
	}
	return pod.Status.ContainerStatuses[0], nil
}

func (v *visit) mendScale(t *testing.T) {
	var backOffEnds time.Time
	rig.Eventually(t, 2*patience, "the scale has most of a long back-off before it", func(ctx context.Context) error {
		status, err := v.containerOf(ctx, "scale")
		last := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		// kubelet logs a back-off at once, but may leave the status at Error for most of it.
		backOffs := regexp.MustCompile(`CrashLoopBackOff: \W*back-off (\w+) restarting failed container=scale`).FindAllStringSubmatch(v.node.Log(rig.Kubelet), -1)
		if err != nil || last == nil || backOffs == nil || status.State.Running != nil {
			return errors.Join(err, fmt.Errorf("after %d back-offs its status is %v", len(backOffs), &status))
		}
		backOff, err := time.ParseDuration(backOffs[len(backOffs)-1][1])
		if backOffEnds = last.FinishedAt.Add(backOff); err == nil && time.Until(backOffEnds) < 20*time.Second {
			err = fmt.Errorf("its back-off of %s ends at %s", backOff, backOffEnds)
		}
		return err
	})
	v.run(t, "kubectl get pods -A -o wide", v.wideRow("scale", "0/1", "(CrashLoopBackOff|Error)", `\d+`))
	v.run(t, "holdfast override configmap shop/scale port=ttyUSB1; holdfast restart shop/scale")
	v.await(t, "kubectl get pod -n shop scale; kubectl logs -n shop scale", `^scale +1/1 +Running `, `^weighing on ttyUSB1$`)
	status, err := v.containerOf(t.Context(), "scale")
	rig.Must(t, err)
	early := backOffEnds.Sub(status.State.Running.StartedAt.Time)
	if early <= 0 {
		t.Fatalf("the scale has waited out its back-off, and %s more", -early)
	}
	t.Logf("the scale started %s before the end of its back-off", early)
}

func (v *visit) makeBundle(t *testing.T) {
	path := regexp.MustCompile(`Wrote (\S+)`).FindStringSubmatch(v.run(t, v.guide.script(t, askForHelp), `^Wrote \S+`))[1]
	contents := v.run(t, "tar -xzOf "+path, `"online": false`, `"shop/till"`, `msg=serving`, `reason=Overridden`)
	token := v.run(t, "kubectl config view --raw -o jsonpath={..token}")
	for _, secret := range []string{oldPrinter, newPrinter, "ttyUSB", "secret of the till", token} {
		if strings.Contains(contents, secret) {
			t.Fatalf("the bundle reveals %q", secret)
		}
	}
}

func (v *visit) rebootAgain(t *testing.T) {
	awaitSettled(t, v.node, false)
	v.rebootOffline(t, func() {})
	v.await(t, "kubectl get pods -A -o wide", v.wideRow("till", "1/1", "Running", "3"), v.wideRow("scale", "1/1", "Running", `\d+`))
	v.run(t, "kubectl logs -n shop till; kubectl logs -n shop scale", `^printing on `+newPrinter+`$`, `^weighing on ttyUSB1$`)
}

// awaitEvents takes each Event as its namespace, reason and object.
func (v *visit) awaitEvents(t *testing.T, events ...[3]string) {
	t.Helper()
	var patterns []string
	for _, e := range events {
		patterns = append(patterns, fmt.Sprintf(`^%s +\w+ +\w+ +%s +%s `, e[0], e[1], e[2]))
	}
	command := inCloud(v.guide.script(t, findEvents))
	rig.Eventually(t, patience, "the Events are upstream", func(ctx context.Context) error {
		output, err := v.cluster.Try(ctx, nil, command...)
		return matchAll(output, err, patterns...)
	})
}

func (v *visit) reconnect(t *testing.T) {
	v.node.Mend(t)
	v.awaitEvents(t, [][3]string{
		{"default", "ConsoleOpened", "node/edge"},
		{"shop", "ConsoleLogs", "pod/till"}, {"shop", "ConsoleExec", "pod/till"}, {"shop", "ConsolePortForward", "pod/till"},
		{"shop", "Overridden", "configmap/till"}, {"shop", "Restarted", "pod/till"},
		{"shop", "Overridden", "configmap/scale"}, {"shop", "Restarted", "pod/scale"},
	}...)
	rig.Eventually(t, patience, "upstream sees the mended pods", func(ctx context.Context) error {
		output, err := v.cluster.Try(ctx, nil, inCloud("kubectl get pods -A -o wide")...)
		return matchAll(output, err, v.wideRow("till", "1/1", "Running", "3"), v.wideRow("scale", "1/1", "Running", `\d+`))
	})
	// The override has neither reached upstream nor been ended by the reconnect.
	upstream, err := v.cluster.Client.CoreV1().ConfigMaps("shop").Get(t.Context(), "till", metav1.GetOptions{})
	rig.Must(t, err)
	rig.Must(t, expect(upstream.Data["printer"], oldPrinter, nil))
	v.run(t, "holdfast status", `^Override +configmap shop/till`, `^Override +configmap shop/scale`)
}

func (v *visit) workOnline(t *testing.T) {
	v.run(t, v.guide.script(t, openConsole), `^Link +online`)
	v.await(t, v.guide.script(t, findPod), v.wideRow("till", "1/1", "Running", "3"), `^ +Ready: +True$`)
	v.run(t, v.guide.script(t, lookInside), `\A`+newPrinter, `^  printer: `+newPrinter+`$`)
	v.useStreams(t)
	v.isConfined(t)

	v.restartTill(t, v.guide.script(t, undoChange), "0/1", "4")
	v.await(t, v.guide.script(t, readLog), `^cannot reach the printer at `+oldPrinter+`$`)
	v.awaitEvents(t, [3]string{"shop", "OverrideEnded", "configmap/till"})
	v.restartTill(t, v.guide.script(t, mendSetting), "1/1", "5")
}

func (v *visit) changeUpstream(t *testing.T) {
	v.cluster.Run(t, inCloud(v.guide.script(t, makeItLast))...)
	v.cluster.Kubectl(t, "patch", "configmap", "--namespace=shop", "scale", "--patch", `{"data": {"unit": "kg"}}`)
	v.awaitEvents(t, [3]string{"shop", "OverrideEnded", "configmap/scale"})
	v.await(t, "holdfast status | grep -c ^Override || true", `\A0$`)
	// The till has the right setting from upstream now. The scale has upstream's wrong one again.
	v.run(t, "holdfast restart shop/scale")
	v.restartTill(t, "holdfast restart shop/till", "1/1", "6")
	v.await(t, "kubectl logs -n shop scale", `^no scale on ttyUSB0$`)
}
