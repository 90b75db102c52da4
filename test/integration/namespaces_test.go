package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/holdfast-edge/holdfast/test/env"
)

func TestOneClientWatchesAHundredNamespaces(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addAccount("agent")
	f.allow("agent", []string{"list", "watch"}, "configmaps")
	token := f.token("agent")
	agent := f.as(token).named("agent/v1")
	var paths []string
	for i := range 100 {
		namespace := f.ns + "-" + strconv.Itoa(i)
		f.create("/api/v1/namespaces", &corev1.Namespace{ObjectMeta: named(namespace)})
		path := "/api/v1/namespaces/" + namespace + "/configmaps"
		changes := agent.watch(watching(path, agent.warm(path).rv()))
		f.create(path, newConfigMap("in-"+strconv.Itoa(i), "v"))
		changes.want(watch.Added, "in-"+strconv.Itoa(i))
		paths = append(paths, path)
	}
	wantEqual(t, "the number of conflicts", f.conflicts(), 0)
	f.settle()
	f.cut()
	f.restart()
	for i, path := range paths {
		f.as(token).named("agent/v1").cached(path).wantNames("in-" + strconv.Itoa(i))
	}
}

// addIngress creates a namespace with a route to one address. Nothing is ever sent there.
func (f *fixture) addIngress(namespace, address string) {
	f.t.Helper()
	f.addNamespace(namespace)
	in := "/namespaces/" + namespace
	f.create("/api/v1"+in+"/services", &corev1.Service{ObjectMeta: named("web"), Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http", Port: 80}}}})
	f.create("/apis/discovery.k8s.io/v1"+in+"/endpointslices", &discoveryv1.EndpointSlice{
		ObjectMeta:  metav1.ObjectMeta{Name: "web", Labels: map[string]string{discoveryv1.LabelServiceName: "web"}},
		AddressType: discoveryv1.AddressTypeIPv4, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(80))}},
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true), Serving: new(true)}}},
	})
	backend := networkingv1.IngressBackend{Service: &networkingv1.IngressServiceBackend{Name: "web", Port: networkingv1.ServiceBackendPort{Name: "http"}}}
	f.create("/apis/networking.k8s.io/v1"+in+"/ingresses", &networkingv1.Ingress{ObjectMeta: named("web"), Spec: networkingv1.IngressSpec{
		Rules: []networkingv1.IngressRule{{Host: namespace + ".example.com", IngressRuleValue: networkingv1.IngressRuleValue{HTTP: &networkingv1.HTTPIngressRuleValue{
			Paths: []networkingv1.HTTPIngressPath{{Path: "/", PathType: new(networkingv1.PathTypePrefix), Backend: backend}},
		}}}},
	}})
}

// wantTraefikToRoute starts traefik, waits until its API lists exactly these backends, and stops it.
func (f *fixture) wantTraefikToRoute(kubeconfig string, namespaces []string, backends ...string) {
	f.t.Helper()
	program, err := env.CondaProgram("traefik=3.7.1", "traefik")
	check(f.t, err)
	port, err := env.ReservePort()
	check(f.t, err)
	defer port.Release()
	cmd := env.Command(f.t.Context(), program, "--entrypoints.traefik.address="+port.Addr(), "--api.insecure",
		"--global.checknewversion=false", "--global.sendanonymoususage=false", "--providers.providersthrottleduration=100ms",
		"--providers.kubernetesingress.namespaces="+strings.Join(namespaces, ","))
	cmd.Env = []string{"KUBECONFIG=" + kubeconfig}
	check(f.t, cmd.Start())
	defer func() {
		check(f.t, cmd.Process.Kill())
		_ = cmd.Wait() // It reports the kill.
	}()
	eventually(f.t, func() error {
		response, err := http.Get("http://" + port.Addr() + "/api/http/services")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		if err != nil {
			return err
		}
		var services []struct {
			LoadBalancer struct{ Servers []struct{ URL string } }
		}
		if err := json.Unmarshal(body, &services); err != nil {
			return fmt.Errorf("%w: %s", err, body)
		}
		var got []string
		for _, service := range services {
			for _, server := range service.LoadBalancer.Servers {
				got = append(got, server.URL)
			}
		}
		slices.Sort(got)
		return equal("traefik's backends", got, backends)
	})
}

func TestTraefikOnTwoNamespacesStartsOffline(t *testing.T) {
	t.Parallel()
	f := start(t)
	namespaces := []string{f.ns + "-a", f.ns + "-b"}
	f.addIngress(namespaces[0], "192.0.2.1")
	f.addIngress(namespaces[1], "192.0.2.2")
	f.addAccount("traefik")
	f.allow("traefik", []string{"get", "list", "watch"}, "services", "endpointslices", "secrets", "nodes", "ingresses", "ingressclasses")
	kubeconfig := filepath.Join(f.dir, "traefik.conf")
	check(t, f.holdfast.WriteKubeconfig(kubeconfig, f.token("traefik")))

	f.wantTraefikToRoute(kubeconfig, namespaces, "http://192.0.2.1:80", "http://192.0.2.2:80")
	wantEqual(t, "the number of conflicts", f.conflicts(), 0)
	f.settle()
	f.cut()
	f.restart()
	f.wantTraefikToRoute(kubeconfig, namespaces, "http://192.0.2.1:80", "http://192.0.2.2:80")
}
