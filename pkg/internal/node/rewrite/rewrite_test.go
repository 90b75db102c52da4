package rewrite

import (
	"bytes"
	"io"
	"log/slog"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

var services = request.Query{Resource: request.Core("services"), Form: request.Whole}

// lensOn returns kubelet's lens on Services, and a function that closes its store.
func lensOn(t *testing.T, dir, address string) (*Lens, func()) {
	t.Helper()
	s, stop := storetest.Open(t, dir)
	r := New(s, slog.New(slog.DiscardHandler))
	r.Add(map[string]bool{KubernetesService: true}, PodAccessRules(at(address))...)
	return r.For(services, true), stop
}

func encode(t *testing.T, message scheme.Message, encoding wire.Encoding) []byte {
	t.Helper()
	item, err := scheme.Encode(message, encoding)
	if err != nil {
		t.Fatal(err)
	}
	return item.Raw
}

// futureService has a field that no library knows at each level that the rewrite changes.
func futureService(t *testing.T, encoding wire.Encoding) wire.Item {
	if encoding == wire.JSON {
		return wire.Item{Encoding: encoding, Raw: []byte(`{"metadata":{"name":"kubernetes","namespace":"default","resourceVersion":"500","x":"new-1"},
			"spec":{"clusterIP":"10.96.0.1","x":"new-2","ports":[{"port":443,"x":"new-3"},{"port":80,"x":"new-4"}]},"x":"new-5"}`)}
	}
	future := func(message []byte, n string) []byte { return wire.AppendField(message, 999, []byte("new-"+n)) }
	meta := encode(t, &metav1.ObjectMeta{Name: "kubernetes", Namespace: "default", ResourceVersion: "500"}, encoding)
	spec := wire.AppendField(nil, 1, future(encode(t, &corev1.ServicePort{Port: 443}, encoding), "3"))
	spec = wire.AppendField(spec, 1, future(encode(t, &corev1.ServicePort{Port: 80}, encoding), "4"))
	spec = future(wire.AppendField(spec, 3, []byte("10.96.0.1")), "2")
	return wire.Item{Encoding: encoding, Raw: future(wire.AppendField(wire.AppendField(nil, 1, future(meta, "1")), 2, spec), "5")}
}

func show(t *testing.T, lens *Lens, item wire.Item) (*corev1.Service, []byte) {
	t.Helper()
	shown, differs := lens.Show(item)
	service := &corev1.Service{}
	if err := scheme.Decode(shown, service); err != nil || !differs {
		t.Fatalf("rewritten: %t, error: %v", differs, err)
	}
	return service, shown.Raw
}

func TestRewriteKeepsUnknownFields(t *testing.T) {
	lens, _ := lensOn(t, t.TempDir(), "169.254.1.1:7")
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		service, raw := show(t, lens, futureService(t, encoding))
		if spec := service.Spec; spec.ClusterIP != "169.254.1.1" || len(spec.Ports) != 2 || spec.Ports[0].Port != 7 || spec.Ports[1].Port != 80 {
			t.Errorf("encoding %d: the spec is %v", encoding, spec)
		}
		for field := range strings.FieldsSeq("new-1 new-2 new-3 new-4 new-5") {
			if bytes.Count(raw, []byte(field)) != 1 {
				t.Errorf("encoding %d: %s is not once in %q", encoding, field, raw)
			}
		}
	}
}

func TestVersionChangesExactlyWhenTheContentDoes(t *testing.T) {
	dir, item := t.TempDir(), futureService(t, wire.JSON)
	var versions []string
	for _, address := range []string{"169.254.1.1:7", "169.254.1.1:7", "169.254.1.1:8"} {
		lens, stop := lensOn(t, dir, address)
		service, _ := show(t, lens, item)
		if rv, _ := wire.ParseRV(service.ResourceVersion); rv == 0 || rv >= 500 {
			t.Fatalf("the version is %q, and upstream's is 500", service.ResourceVersion)
		}
		versions = append(versions, service.ResourceVersion)
		stop()
	}
	if versions[0] != versions[1] || versions[1] == versions[2] {
		t.Fatalf("across restarts with the same, then another, edit the versions are %q", versions)
	}
}

func TestOtherClientsAndFormsGetNoLens(t *testing.T) {
	lens, _ := lensOn(t, t.TempDir(), "169.254.1.1:7")
	if lens.For(services, false) != nil || lens.For(services.In(request.Metadata), true) != nil {
		t.Fatal("only kubelet's whole objects may be rewritten")
	}
}

func TestAPassThatGoesFurtherIsRewrittenToo(t *testing.T) {
	lens, _ := lensOn(t, t.TempDir(), "169.254.1.1:7")
	other := wire.Item{Encoding: wire.JSON, Raw: []byte(`{"metadata":{"name":"a","namespace":"default","resourceVersion":"5"}}`)}
	scan := lens.Over(func(visit func([]byte, wire.Item) error) error {
		if err := visit([]byte("default/a"), other); err != nil {
			return err
		}
		return visit([]byte("default/kubernetes"), futureService(t, wire.JSON))
	})
	_ = scan(func([]byte, wire.Item) error { return io.EOF })
	var last []byte
	if err := scan(func(_ []byte, item wire.Item) error { last = item.Raw; return nil }); err != nil || !bytes.Contains(last, []byte("169.254.1.1")) {
		t.Errorf("the second pass ended in %s, %v", last, err)
	}
}
