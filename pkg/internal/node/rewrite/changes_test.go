package rewrite

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"testing"
	"testing/synctest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
)

const manyServices = 200

var resumed, streamed = request.Options{RV: 100}, request.Options{WatchList: true}

// followed is a watch of many Services. Its rule labels each with the colour of the input that it selects.
type followed struct {
	*Rewriter
	t       *testing.T
	colours map[string]string
	events  chan wire.Event
	edits   int
	// sent is name=colour for each object that the client was sent.
	sent []string
}

func (f *followed) service(name, input string, rv wire.RV) wire.Item {
	s := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: rv.String()}}
	s.Spec.Selector = map[string]string{"input": input}
	return wire.Item{Encoding: wire.JSON, Raw: encode(f.t, s, wire.JSON)}
}

func (f *followed) rule() Rule {
	return Rule{
		Name: "colour", Resource: services.Resource, Kind: "Service",
		Inputs: InputsOf(func(s *corev1.Service) []string { return []string{s.Spec.Selector["input"]} }),
		Edit: Editing(func(s *corev1.Service) {
			f.edits++
			if colour := f.colours[s.Spec.Selector["input"]]; colour != "" {
				s.Labels = map[string]string{"colour": colour}
			}
		}),
	}
}

// follow watches Services s0, s1 and so on, whose inputs are i0, i1 and so on.
func follow(t *testing.T, dir string, options request.Options, rule func(*followed) Rule) *followed {
	s, _ := storetest.Open(t, dir)
	f := &followed{Rewriter: New(s, slog.New(slog.DiscardHandler)), t: t, colours: map[string]string{}, events: make(chan wire.Event)}
	f.Add(map[string]bool{"colour": true}, rule(f))
	source := wire.Stream{
		Encoding: wire.JSON,
		Run: func(send func(wire.Frame) error) error {
			for event := range f.events {
				if err := send(wire.Frame{Bytes: event.Append(nil), Event: event}); err != nil {
					return err
				}
			}
			return nil
		},
		Objects: func(visit func(wire.Item) error) error {
			for i := range manyServices {
				if err := visit(f.service(fmt.Sprint("s", i), fmt.Sprint("i", i), 100)); err != nil {
					return err
				}
			}
			return nil
		},
	}
	call := callBy("kube-proxy", services)
	call.Verb, call.Options = request.Watch, options
	transformer := f.For(call)
	if options.WatchList {
		// The proxy sends initial events from the cache before it wraps the watch.
		transformer.Prepare()
		source.Reached = 100
		if err := source.Objects(func(item wire.Item) (err error) {
			_, _, err = transformer.Transform(item)
			return err
		}); err != nil {
			t.Fatal(err)
		}
	}
	watch := transformer.Wrap(source, options)
	go func() {
		if err := watch.Run(f.receive); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { close(f.events) })
	f.want(manyServices)
	return f
}

func (f *followed) receive(frame wire.Frame) error {
	for reader := wire.NewWatchReader(wire.JSON, bytes.NewReader(frame.Bytes)); ; {
		_, event, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		var s corev1.Service
		if err := errors.Join(err, scheme.Decode(event.Object.Item, &s)); err != nil {
			return err
		}
		f.sent = append(f.sent, s.Name+"="+s.Labels["colour"])
	}
}

func (f *followed) send(kind wire.EventType, item wire.Item) {
	f.events <- wire.Event{Type: kind, Object: wire.Object{Type: wire.Type{APIVersion: "v1", Kind: "Service"}, Item: item}}
}

func (f *followed) paint(input, colour string) {
	f.colours[input] = colour
	f.Notify(input)
}

// want checks how many objects have been edited since the last call, and what the client has been sent.
func (f *followed) want(edits int, sent ...string) {
	f.t.Helper()
	synctest.Wait()
	if f.edits != edits || !slices.Equal(f.sent, sent) {
		f.t.Fatalf("%d edits sent %q, want %d and %q", f.edits, f.sent, edits, sent)
	}
	f.edits, f.sent = 0, nil
}

func TestAChangeOfOneInputEditsOnlyItsObjects(t *testing.T) {
	t.Run("resumed", func(t *testing.T) { testChangeOfOneInput(t, resumed) })
	t.Run("streamed", func(t *testing.T) { testChangeOfOneInput(t, streamed) })
}

func testChangeOfOneInput(t *testing.T, options request.Options) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := follow(t, dir, options, (*followed).rule)
		f.paint("i7", "red")
		f.want(1, "s7=red")
		f.paint("unused", "red")
		f.want(0)

		// The watch's own events change which objects an input has.
		f.send(wire.Added, f.service("new", "i7", 101))
		f.send(wire.Modified, f.service("s8", "i7", 102))
		f.send(wire.Deleted, f.service("s7", "i7", 103))
		f.want(2, "new=red", "s8=red", "s7=")
		f.paint("i8", "green")
		f.want(0)
		f.paint("i7", "")
		f.want(2, "new=", "s8=")
	})
}

func TestAChangeOfNoParticularInputEditsEveryObject(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := follow(t, dir, resumed, (*followed).rule)
		f.colours["i7"] = "red"
		f.Notify()
		f.want(manyServices, "s7=red")
	})
}

func TestAWatchWhoseRulesHaveNoInputsIgnoresThem(t *testing.T) {
	dir := t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		f := follow(t, dir, resumed, func(f *followed) Rule {
			rule := f.rule()
			rule.Inputs = nil
			return rule
		})
		f.Notify("i7")
		f.want(0)
	})
}

func TestASlowWatchMissesNoChange(t *testing.T) {
	r := &Rewriter{upcoming: newChange()}
	unseen := r.nextChange()
	r.Notify("a")
	r.Notify("b", "c")
	var due overdue
	if unseen = due.collect(unseen); due.everything || !slices.Equal(due.inputs, []string{"a", "b", "c"}) {
		t.Fatalf("three inputs gave %+v", due)
	}
	r.Notify()
	r.Notify("d")
	if due.collect(unseen); !due.everything {
		t.Fatalf("a change of everything gave %+v", due)
	}
}
