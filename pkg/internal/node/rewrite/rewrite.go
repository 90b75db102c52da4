// Package rewrite holds the rules that change what local clients are shown in place of upstream's objects.
//
// It never changes what is stored, and never drops a field that is newer than Holdfast. An object that a rule cannot be
// applied to gives an error, and is not passed on unchanged.
package rewrite

import (
	"log/slog"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// Object is a typed copy that a rule may change.
type Object interface {
	scheme.Message
	metav1.Object
}

// Rule is one rewrite of one kind.
type Rule struct {
	// Name turns the rule on and off. Several rules may share one.
	Name     string
	Resource request.Resource
	Kind     string
	// Namespace and Object, where set, narrow the rule.
	Namespace, Object string
	// OnlyByName keeps the rule from reads of more than one name.
	OnlyByName bool
	// KubeletOnly keeps the rule from every client but this node's kubelet.
	KubeletOnly bool
	// KeepsVersion leaves a rewritten object its true resourceVersion. An informer would miss such a change, so it is
	// for clients that compare objects by their contents.
	KeepsVersion bool
	// Active, if set, says whether Edit might change anything now.
	Active func() bool
	// Selects, if set, picks the objects that are worth decoding for Edit. It is asked even while the rule is not active,
	// for a rule that an object itself turns on.
	Selects func(wire.Meta, wire.Item) bool
	// Prepare, if set, loads what Edit needs from the cache. It is called before each run of edits, on any goroutine.
	Prepare func()
	// Inputs, if set, names what the edit of an object depends on that may change, in the terms given to Notify. Open
	// watches keep each object that has any in memory, so most should have none.
	Inputs func(Object) []string
	// Edit is nil for a rule that is off. Its clients are then sent corrections. It may run inside a read
	// transaction, so it must not read the cache: a second transaction can deadlock when the file grows.
	Edit func(Object)
}

// Editing adapts an edit of one type to Rule.Edit.
func Editing[T Object](edit func(T)) func(Object) {
	return func(object Object) {
		if typed, ok := object.(T); ok {
			edit(typed)
		}
	}
}

// InputsOf adapts a function of one type to Rule.Inputs.
func InputsOf[T Object](inputs func(T) []string) func(Object) []string {
	return func(object Object) []string {
		if typed, ok := object.(T); ok {
			return inputs(typed)
		}
		return nil
	}
}

func (r *Rule) isActive() bool { return r.Edit != nil && (r.Active == nil || r.Active()) }

func (r *Rule) bearsOn(query request.Query) bool {
	return r.Resource == query.Resource && (query.Name != "" || !r.OnlyByName) && r.reaches(query.Namespace, query.Name)
}

// reaches treats an empty namespace or name as any.
func (r *Rule) reaches(namespace, name string) bool {
	return (r.Namespace == "" || namespace == "" || r.Namespace == namespace) &&
		(r.Object == "" || name == "" || r.Object == name)
}

// Rewriter holds the rules, and remembers which objects clients may have been shown rewritten.
type Rewriter struct {
	rules    []Rule
	versions *syntheticVersions
	log      *slog.Logger

	mu sync.Mutex
	// upcoming is the change that the next Notify fills in.
	upcoming *change
}

// New returns a Rewriter with no rules.
func New(s *store.Store, log *slog.Logger) *Rewriter {
	return &Rewriter{versions: loadSyntheticVersions(s), log: log, upcoming: newChange()}
}

// Add registers rules. Those that on does not name are off. It must not be called once serving.
func (r *Rewriter) Add(on map[string]bool, rules ...Rule) {
	for _, rule := range rules {
		if !on[rule.Name] {
			rule.Edit = nil
		}
		r.rules = append(r.rules, rule)
	}
}
