// Package rewrite changes what local clients are shown in place of upstream's
// objects. What is stored stays as upstream sent it.
package rewrite

import (
	"bytes"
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
	// KubeletOnly keeps the rule from every client but this node's kubelet.
	KubeletOnly bool
	// KeepsVersion leaves a rewritten object its true resourceVersion. Only a client that is no informer notices the change.
	KeepsVersion bool
	// Active, if set, says whether Edit might change anything now.
	Active func() bool
	// Prepare, if set, loads what Edit needs from the cache. It is called before each run of edits, on any goroutine.
	Prepare func()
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

func (r *Rule) isActive() bool { return r.Edit != nil && (r.Active == nil || r.Active()) }

// reaches treats an empty namespace or name as any.
func (r *Rule) reaches(namespace, name string) bool {
	return (r.Namespace == "" || namespace == "" || r.Namespace == namespace) && (r.Object == "" || name == "" || r.Object == name)
}

// Rewriter holds the rules, and remembers which objects clients may have been shown rewritten.
type Rewriter struct {
	rules  []Rule
	ledger *ledger
	log    *slog.Logger

	mu      sync.Mutex
	changed chan struct{}
}

// New returns a Rewriter with no rules.
func New(s *store.Store, log *slog.Logger) *Rewriter {
	return &Rewriter{ledger: newLedger(s), log: log, changed: make(chan struct{})}
}

// Add registers rules, of which those that on does not name are off. It must not be called once serving.
func (r *Rewriter) Add(on map[string]bool, rules ...Rule) {
	for _, rule := range rules {
		if !on[rule.Name] {
			rule.Edit = nil
		}
		r.rules = append(r.rules, rule)
	}
}

// Notify has open watches brought up to date, because a rule's edits have changed.
func (r *Rewriter) Notify() {
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.changed)
	r.changed = make(chan struct{})
}

// Changed returns a channel that the next Notify closes.
func (r *Rewriter) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.changed
}

// Lens shows the objects of one request.
type Lens struct {
	*Rewriter
	query request.Query
	rules []*Rule
}

// For returns nil if no rule bears on the query.
func (r *Rewriter) For(query request.Query, isKubelet bool) *Lens {
	var rules []*Rule
	for i := range r.rules {
		rule := &r.rules[i]
		if rule.Resource == query.Resource && query.Form == request.Whole && (isKubelet || !rule.KubeletOnly) &&
			rule.reaches(query.Namespace, query.Name) && (rule.Edit != nil || r.ledger.concerns(rule)) {
			rules = append(rules, rule)
		}
	}
	if rules == nil {
		return nil
	}
	return &Lens{r, query, rules}
}

// Active reports whether any object might be rewritten now.
func (l *Lens) Active() bool {
	for _, rule := range l.rules {
		if rule.isActive() {
			return true
		}
	}
	return false
}

func (l *Lens) objectType() wire.Type {
	return wire.Type{APIVersion: l.query.Resource.APIVersion(), Kind: l.rules[0].Kind}
}

// Show returns the item as the client is to see it, and whether that differs from upstream's.
func (l *Lens) Show(item wire.Item) (wire.Item, bool) {
	var meta wire.Meta
	for _, rule := range l.rules {
		if !rule.isActive() {
			continue
		}
		if meta.Name == "" {
			meta, _ = item.Meta()
		}
		if meta.Name == "" || !rule.reaches(meta.Namespace, meta.Name) {
			continue
		}
		shown, err := l.edit(rule, meta, item)
		if err != nil {
			l.log.Warn("cannot rewrite an object; it is passed on unchanged", "rewrite", rule.Name, "error", err)
		} else if shown.Raw != nil {
			return shown, true
		}
	}
	return item, false
}

// edit returns an empty item if the rule changes nothing.
func (l *Lens) edit(rule *Rule, meta wire.Meta, item wire.Item) (wire.Item, error) {
	message, err := scheme.New(l.objectType())
	if err != nil {
		return wire.Item{}, err
	}
	object, ok := message.(Object)
	if err := scheme.Decode(item, message); err != nil || !ok {
		return wire.Item{}, wire.ErrMalformed
	}
	before, err := scheme.Encode(object, item.Encoding)
	if err != nil {
		return wire.Item{}, err
	}
	rule.Edit(object)
	after, err := scheme.Encode(object, item.Encoding)
	if err != nil || bytes.Equal(before.Raw, after.Raw) {
		return wire.Item{}, err
	}
	if rule.KeepsVersion {
		l.ledger.version(rule.Resource, meta, nil)
	} else if after, err = l.withOwnVersion(rule, meta, object, item.Encoding); err != nil {
		return wire.Item{}, err
	}
	raw, err := graft(item.Encoding, item.Raw, before.Raw, after.Raw)
	return wire.Item{Encoding: item.Encoding, Raw: raw}, err
}

func (l *Lens) withOwnVersion(rule *Rule, meta wire.Meta, object Object, encoding wire.Encoding) (wire.Item, error) {
	// Protobuf, whatever the client's encoding, so that all clients agree on the version.
	content, err := object.Marshal()
	if err != nil {
		return wire.Item{}, err
	}
	object.SetResourceVersion(l.ledger.version(rule.Resource, meta, content).String())
	return scheme.Encode(object, encoding)
}

// Scan is the way through an answer's items.
type Scan = func(visit func(key []byte, item wire.Item) error) error

// Over returns the scan with its items rewritten. Later passes repeat the earlier ones, whatever has changed meanwhile.
func (l *Lens) Over(scan Scan) Scan {
	shown := map[string]wire.Item{}
	// A pass may end early, and a later one go further.
	var reached []byte
	return func(visit func([]byte, wire.Item) error) error {
		return scan(func(key []byte, item wire.Item) error {
			if bytes.Compare(key, reached) > 0 {
				reached = append(reached[:0], key...)
				if rewritten, differs := l.Show(item); differs {
					shown[string(key)] = rewritten.Clone()
				}
			}
			if rewritten, ok := shown[string(key)]; ok {
				item = rewritten
			}
			return visit(key, item)
		})
	}
}

// Body rewrites a response that holds an object or a list. It returns nil if that changes nothing.
func (l *Lens) Body(encoding wire.Encoding, body []byte, isList bool) []byte {
	if !isList {
		object, err := wire.ParseObject(encoding, body)
		if err != nil || object.Type != l.objectType() {
			return nil
		}
		var differs bool
		if object.Item, differs = l.Show(object.Item); !differs {
			return nil
		}
		return object.Append(nil)
	}
	head, items, err := wire.SplitList(encoding, body)
	if err != nil || !l.query.IsAnsweredBy(head.Type) {
		return nil
	}
	changed := false
	for i, item := range items {
		var differs bool
		items[i], differs = l.Show(item)
		changed = changed || differs
	}
	if !changed {
		return nil
	}
	return wire.JoinList(encoding, head, items)
}
