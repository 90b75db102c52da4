package rewrite

import (
	"bytes"
	"errors"
	"log/slog"
	"slices"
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

// callBy returns a request with this node's identity.
func callBy(userAgent string, query request.Query) *request.Call {
	return &request.Call{Info: &request.Info{Query: query, UserAgent: userAgent}, Identity: "node", IsThisNode: true}
}

// transformerOn returns kubelet's Transformer on Services, and a function that closes its store.
func transformerOn(t *testing.T, dir, address string) (*Transformer, func()) {
	t.Helper()
	s, stop := storetest.Open(t, dir)
	r := New(s, slog.New(slog.DiscardHandler))
	r.Add(map[string]bool{KubernetesService: true}, PodAccessRules(at(address))...)
	transformer := r.For(callBy("kubelet", services))
	transformer.Prepare()
	return transformer, stop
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

func show(t *testing.T, transformer *Transformer, item wire.Item) (*corev1.Service, []byte) {
	t.Helper()
	shown, differs, err := transformer.Transform(item)
	if err != nil {
		t.Fatal(err)
	}
	service := &corev1.Service{}
	if err := scheme.Decode(shown, service); err != nil || !differs {
		t.Fatalf("rewritten: %t, error: %v", differs, err)
	}
	return service, shown.Raw
}

func TestRewriteKeepsUnknownFields(t *testing.T) {
	transformer, _ := transformerOn(t, t.TempDir(), "169.254.1.1:7")
	for _, encoding := range []wire.Encoding{wire.JSON, wire.Protobuf} {
		service, raw := show(t, transformer, futureService(t, encoding))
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
		transformer, stop := transformerOn(t, dir, address)
		service, _ := show(t, transformer, item)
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

func TestOtherClientsAndFormsGetNoTransformer(t *testing.T) {
	transformer, _ := transformerOn(t, t.TempDir(), "169.254.1.1:7")
	otherNode := callBy("kubelet", services)
	otherNode.IsThisNode = false
	if transformer.For(callBy("kube-proxy", services)) != nil || transformer.For(otherNode) != nil ||
		transformer.For(callBy("kubelet", services.In(request.Metadata))) != nil {
		t.Fatal("only kubelet's whole objects may be rewritten")
	}
}

func TestAnObjectThatCannotBeRewrittenIsNotPassedOn(t *testing.T) {
	transformer, _ := transformerOn(t, t.TempDir(), "169.254.1.1:7")
	raw := `{"metadata":{"name":"kubernetes","namespace":"default"},"spec":{"ports":"not a list"}}`
	if shown, _, err := transformer.Transform(wire.Item{Encoding: wire.JSON, Raw: []byte(raw)}); err == nil || shown.Raw != nil {
		t.Errorf("got %s, %v", shown.Raw, err)
	}
}

// watchOf runs a transformed watch of frames, and returns what its client is sent.
func watchOf(transformer *Transformer, frames ...wire.Frame) (sent string, err error) {
	source := wire.Stream{Encoding: wire.JSON, Run: func(send func(wire.Frame) error) error {
		for _, frame := range frames {
			if err := send(frame); err != nil {
				return err
			}
		}
		return nil
	}}
	err = transformer.Wrap(source, request.Options{}).Run(func(frame wire.Frame) error {
		sent += string(frame.Bytes)
		return nil
	})
	return sent, err
}

func TestAWatchEndsAtAFrameThatCannotBeRewritten(t *testing.T) {
	transformer, _ := transformerOn(t, t.TempDir(), "169.254.1.1:7")
	event := wire.Event{Type: wire.Added, Object: wire.Object{Type: transformer.objectType(), Item: futureService(t, wire.JSON)}}
	sent, err := watchOf(transformer, wire.Frame{Bytes: event.Append(nil), Event: event}, wire.Frame{Bytes: event.Append(nil), Unparsed: true})
	if !errors.Is(err, wire.ErrExpired) || strings.Count(sent, "ADDED") != 1 || strings.Contains(sent, "10.96.0.1") {
		t.Errorf("the client was sent %s and then %v", sent, err)
	}
}

func TestEveryRuleThatReachesAnObjectIsApplied(t *testing.T) {
	s, _ := storetest.Open(t, t.TempDir())
	r := New(s, slog.New(slog.DiscardHandler))
	for _, name := range []string{"first", "second"} {
		r.Add(map[string]bool{name: true}, Rule{
			Name: name, Resource: services.Resource, Kind: "Service",
			Edit: Editing(func(s *corev1.Service) { s.Finalizers = append(s.Finalizers, name) }),
		})
	}
	transformer := r.For(callBy("kube-proxy", services))
	transformer.Prepare()
	original := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: "till", ResourceVersion: "500"}}
	item, _, err := transformer.Transform(wire.Item{Encoding: wire.JSON, Raw: encode(t, original, wire.JSON)})
	if err != nil {
		t.Fatal(err)
	}
	var shown corev1.Service
	if err := scheme.Decode(item, &shown); err != nil || !slices.Equal(shown.Finalizers, []string{"first", "second"}) {
		t.Fatalf("the object was shown with %v: %v", shown.Finalizers, err)
	}
}
