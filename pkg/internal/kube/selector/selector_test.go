package selector

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"pgregory.net/rapid"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

var (
	labelChoices = []string{"a", "!a", "a=1", "a=2", "a=", "a!=1", "a!=", "a in (1,2)", "a notin (1,2)", "a>1", "a<2", "b=1", "!b"}
	fieldChoices = []string{
		"metadata.name=p", "metadata.name!=p", "metadata.name!=q", "metadata.namespace=x", "metadata.namespace!=y",
		"spec.nodeName=n", "spec.nodeName=", "spec.nodeName!=n", "spec.nodeName!=",
	}
	allPods = request.Query{Resource: request.Core("pods"), Form: request.Whole}
)

// universe has a pod for every state that the choices can tell apart.
var universe = func() (pods []*corev1.Pod) {
	for _, set := range []string{"", "a=", "a=1", "a=2", "a=3", "a=z", "b=1", "b=2", "a=1,b=1", "a=2,b=2"} {
		podLabels, _ := labels.ConvertSelectorToLabelsMap(set)
		for _, key := range []string{"x/p", "x/q", "x/r", "y/p", "y/q", "z/p"} {
			for _, node := range []string{"", "n", "m"} {
				meta := metav1.ObjectMeta{Namespace: key[:1], Name: key[2:], Labels: podLabels}
				pods = append(pods, &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: node}})
			}
		}
	}
	return pods
}()

func queryOf(namespace, labelSelector, fieldSelector string) request.Query {
	q, err := allPods.WithSelectors(labelSelector, fieldSelector)
	if err != nil {
		panic(err)
	}
	q.Namespace = namespace
	return q
}

// evaluate selects as the API server does.
func evaluate(q request.Query) func(*corev1.Pod) bool {
	byLabel, _ := labels.Parse(q.Labels)
	byField := fields.ParseSelectorOrDie(q.FieldSelector())
	return func(p *corev1.Pod) bool {
		return (q.Namespace == "" || q.Namespace == p.Namespace) && byLabel.Matches(labels.Set(p.Labels)) &&
			byField.Matches(fields.Set{"metadata.name": p.Name, "metadata.namespace": p.Namespace, "spec.nodeName": p.Spec.NodeName})
	}
}

func drawQuery(t *rapid.T, maxTerms int) request.Query {
	terms := func(choices []string) string {
		return strings.Join(rapid.SliceOfN(rapid.SampledFrom(choices), 0, maxTerms).Draw(t, "terms"), ",")
	}
	return queryOf(rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "namespace"), terms(labelChoices), terms(fieldChoices))
}

func TestCoversIsSoundForEveryPairOfTerms(t *testing.T) {
	var outers, inners []request.Query
	for _, a := range labelChoices {
		outers = append(outers, queryOf("", a, ""))
		for _, b := range labelChoices {
			inners = append(inners, queryOf("", a+","+b, ""))
		}
	}
	for _, a := range fieldChoices {
		outers = append(outers, queryOf("", "", a), queryOf("x", "", a))
		for _, b := range fieldChoices {
			inners = append(inners, queryOf("", "", a+","+b), queryOf("y", "", a+","+b))
		}
	}
	for _, outer := range outers {
		for _, inner := range inners {
			if !Covers(outer, inner) {
				continue
			}
			inOuter, inInner := evaluate(outer), evaluate(inner)
			for _, p := range universe {
				if inInner(p) && !inOuter(p) {
					t.Fatalf("%s is said to cover %s, but lacks %v on %q", outer, inner, p.ObjectMeta, p.Spec.NodeName)
				}
			}
		}
	}
}

func TestFilteringACoveringViewGivesUpstreamsAnswer(t *testing.T) {
	var items [][]wire.Item
	for _, p := range universe {
		asJSON, _ := scheme.Encode(p, wire.JSON)
		asProtobuf, _ := scheme.Encode(p, wire.Protobuf)
		items = append(items, []wire.Item{asJSON, asProtobuf})
	}
	rapid.Check(t, func(t *rapid.T) {
		inner, outer := drawQuery(t, 3), allPods
		for range 20 {
			if candidate := drawQuery(t, 1); Covers(candidate, inner) && candidate != allPods {
				outer = candidate
			}
		}
		filter, ok := NewFilter(outer, inner, true)
		if !ok {
			t.Fatalf("cannot narrow %s to %s", outer, inner)
		}
		inOuter, inInner, encoding := evaluate(outer), evaluate(inner), rapid.IntRange(0, 1).Draw(t, "encoding")
		for i, p := range universe {
			if kept, err := filter.Keeps(items[i][encoding]); err != nil || (kept && inOuter(p)) != inInner(p) {
				t.Fatalf("%s from %s is wrong about %v on %q, error %v", inner, outer, p.ObjectMeta, p.Spec.NodeName, err)
			}
		}
	})
}

func TestCoversFindsWhatNodesRelyOn(t *testing.T) {
	for _, pair := range [][2]request.Query{
		{allPods, queryOf("x", "a=1", "spec.nodeName=n")},
		{queryOf("x", "", ""), queryOf("", "", "metadata.namespace=x")},
		{queryOf("", "a", ""), queryOf("", "a in (1,2)", "")},
		{queryOf("", "a!=1", "spec.nodeName!="), queryOf("", "!a", "spec.nodeName=n")},
	} {
		if !Covers(pair[0], pair[1]) {
			t.Errorf("%s should cover %s", pair[0], pair[1])
		}
	}
	if Covers(allPods, request.Query{Resource: request.Core("secrets")}) {
		t.Error("one resource covers another")
	}
}

func TestAFieldThatCannotBeEvaluatedIsRefused(t *testing.T) {
	for source, selector := range map[request.Query]string{allPods: "spec.unheardOf=1", allPods.In(request.Metadata): "spec.nodeName=n"} {
		if _, ok := NewFilter(source, queryOf("", "", selector), true); ok {
			t.Errorf("%s would be guessed from items in form %s", selector, source.Form)
		}
	}
}
