package integration

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"
)

// overrideSettings overrides the ConfigMap of a healthy node's pod.
func (f *fixture) overrideSettings(args string) string {
	f.t.Helper()
	return f.ask("override configmap " + f.ns + "/settings " + args).wantSuccess(f.t)
}

func (s *stream) wantValue(value string) {
	s.t.Helper()
	if data, _ := s.want(watch.Modified, "settings").Object.Object["data"].(map[string]any); data["value"] != value {
		s.t.Fatalf("the ConfigMap has %v, want the value %q", data, value)
	}
}

func TestOverrideLastsUntilItIsUndone(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]string{"JSON": asJSON, "protobuf": asProtobuf}, func(t *testing.T, accept string) {
		f := startHealthy(t)
		kubelet, list := f.node.accepting(accept), byName(f.configMaps(), "settings")
		follow := func() *stream {
			return kubelet.watch(query(watching(list, kubelet.get(list).wantNames("settings").rv()), "allowWatchBookmarks", "true"))
		}
		f.settle()
		f.cut()
		settings, pods := follow(), f.watchPods(kubelet)

		wantWords(t, f.overrideSettings("value=marker=1 extra="), "value is overridden", "extra is added")
		settings.wantValue("marker=1")
		if pod := pods.want(watch.Modified, "app").Object; pod.GetAnnotations()["holdfast.io/overrides"] == "" {
			t.Fatal("nothing makes kubelet sync the pod that uses the ConfigMap")
		}
		f.node.named("agent").cached(f.configMap("settings")).wantValue("v")
		_, console := f.openConsole("")
		console.get(f.configMap("settings")).wantValue("marker=1")

		f.restart()
		kubelet.cached(f.configMap("settings")).wantValue("marker=1")
		status := f.ask("status").wantSuccess(t)
		wantWords(t, status, "configmap "+f.ns+"/settings", "extra, value")
		findings := f.ask("check").stdout
		wantWords(t, findings, "override", "its own values for extra, value")
		page, err := f.holdfast.Admin("/v1/status")
		check(t, err)
		if all := status + findings + f.holdfast.LogTail(); strings.Contains(all, "marker") || strings.Contains(string(page), "settings") {
			t.Fatalf("a value or a name has leaked:\n%s\n%s", all, page)
		}

		// A reconnect alone does not end it.
		f.reconnect()
		f.awaitEvent("ConfigMap", "Overridden", "extra, value")
		kubelet.warm(f.configMap("settings")).wantValue("marker=1")
		settings = follow()
		settings.wantValue("marker=1")
		f.overrideSettings("value=second")
		settings.wantValue("second")
		wantWords(t, f.overrideSettings("--undo"), "extra is no longer overridden")
		settings.wantValue("v")
		f.awaitEvent("ConfigMap", "OverrideEnded", "--undo")
		f.restart()
		kubelet.warm(f.configMap("settings")).wantValue("v")
	})
}

func TestOverrideEndsWhenUpstreamChanges(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]func(*fixture){
		"changed": func(f *fixture) {
			f.put("settings", "new")
			f.node.warm(f.configMap("settings")).wantValue("new")
		},
		"deleted": func(f *fixture) {
			f.remove("settings")
			f.node.get(f.configMap("settings")).wantLive(http.StatusNotFound)
		},
		"made again": func(f *fixture) {
			f.remove("settings")
			f.put("settings", "v")
			f.node.warm(f.configMap("settings")).wantValue("v")
		},
	}, func(t *testing.T, change func(*fixture)) {
		f := startHealthy(t)
		f.overrideSettings("value=mine")
		f.node.warm(f.configMap("settings")).wantValue("mine")
		change(f)
		f.awaitEvent("ConfigMap", "OverrideEnded", "a change upstream")
		eventually(t, func() error {
			if f.node.warm(f.nodePods()).contains("holdfast.io/overrides") || strings.Contains(f.ask("status").stdout, "\nOverride") {
				return errors.New("the override is still there")
			}
			return nil
		})
	})
}
