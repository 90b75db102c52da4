package rewrite

import (
	"bytes"
	"fmt"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// Transformer applies the rules that bear on one request. It implements proxy.Transformer.
type Transformer struct {
	*Rewriter
	query request.Query
	rules []*Rule
	// active is the rules that the last Prepare found to be active, or able to become so.
	active []*Rule
	// unseen is the first change of the rules' edits that the client may not have been shown.
	unseen *change
	// dependents is set for a watch whose objects all pass through Transform, as initial events or in a correction.
	dependents *dependents
}

// For returns nil if no rule bears on a read.
func (r *Rewriter) For(call *request.Call) *Transformer {
	query := call.Query
	if query.Form != request.Whole || call.Impersonated {
		return nil
	}
	// A caller that upstream has answered but not yet named may be kubelet. The rewrites disclose nothing, so it is
	// safer to show them than to let kubelet see the originals.
	isKubelet := call.Is(request.Kubelet) && (call.IsThisNode || call.Identity == "")
	var rules []*Rule
	for i := range r.rules {
		rule := &r.rules[i]
		if rule.bearsOn(query) && (isKubelet || !rule.KubeletOnly) && (rule.Edit != nil || r.versions.concerns(rule)) {
			rules = append(rules, rule)
		}
	}
	if rules == nil {
		return nil
	}
	t := &Transformer{Rewriter: r, query: query, rules: rules, unseen: r.nextChange()}
	if call.Verb == request.Watch && call.WantsInitialEvents() {
		t.dependents = newDependents()
	}
	return t
}

// Prepare reports whether any object might be rewritten now.
func (t *Transformer) Prepare() bool {
	t.active = t.active[:0]
	for _, rule := range t.rules {
		if !rule.isActive() && (rule.Edit == nil || rule.Selects == nil) {
			continue
		}
		if rule.Prepare != nil {
			rule.Prepare()
		}
		t.active = append(t.active, rule)
	}
	return len(t.active) > 0
}

func (t *Transformer) objectType() wire.Type {
	return wire.Type{APIVersion: t.query.Resource.APIVersion(), Kind: t.rules[0].Kind}
}

// Transform returns the item as the client is to see it, and whether that differs from upstream's.
func (t *Transformer) Transform(item wire.Item) (wire.Item, bool, error) {
	if len(t.active) == 0 {
		return item, false, nil
	}
	meta, err := item.Meta()
	var rules []*Rule
	for _, rule := range t.active {
		if err != nil || rule.reaches(meta.Namespace, meta.Name) && (rule.Selects == nil || rule.Selects(meta, item)) {
			rules = append(rules, rule)
		}
	}
	if rules == nil {
		return item, false, nil
	}
	var object Object
	if err == nil {
		object, err = t.decode(item)
	}
	var shown wire.Item
	if err == nil {
		t.dependents.put(meta.Key(), item, inputsOf(rules, object))
		shown, err = t.edit(rules, meta, item, object)
	}
	if err != nil {
		t.log.Warn("cannot rewrite an object, so its client is not sent it", "rewrite", rules[0].Name, "error", err)
		return wire.Item{}, false, fmt.Errorf("the rewrite %s cannot be applied to an object: %w", rules[0].Name, err)
	}
	if shown.Raw == nil {
		return item, false, nil
	}
	return shown, true, nil
}

func (t *Transformer) decode(item wire.Item) (Object, error) {
	message, err := scheme.New(t.objectType())
	if err != nil {
		return nil, err
	}
	object, ok := message.(Object)
	if err := scheme.Decode(item, message); err != nil || !ok {
		return nil, wire.ErrMalformed
	}
	return object, nil
}

func inputsOf(rules []*Rule, object Object) (inputs []string) {
	for _, rule := range rules {
		if rule.Inputs != nil {
			inputs = append(inputs, rule.Inputs(object)...)
		}
	}
	return inputs
}

// edit applies the rules in order to the item's decoded object. It returns an empty item if they change nothing.
func (t *Transformer) edit(rules []*Rule, meta wire.Meta, item wire.Item, object Object) (wire.Item, error) {
	before, err := scheme.Encode(object, item.Encoding)
	if err != nil {
		return wire.Item{}, err
	}
	keepsVersion := true
	for _, rule := range rules {
		rule.Edit(object)
		keepsVersion = keepsVersion && rule.KeepsVersion
	}
	after, err := scheme.Encode(object, item.Encoding)
	if err != nil || bytes.Equal(before.Raw, after.Raw) {
		return wire.Item{}, err
	}
	if keepsVersion {
		t.versions.version(t.query.Resource, meta, nil)
	} else {
		after, err = t.withSyntheticVersion(meta, object, item.Encoding)
		if err != nil {
			return wire.Item{}, err
		}
	}
	raw, err := threeWayMerge(item.Encoding, item.Raw, before.Raw, after.Raw)
	return wire.Item{Encoding: item.Encoding, Raw: raw}, err
}

func (t *Transformer) withSyntheticVersion(meta wire.Meta, object Object, encoding wire.Encoding) (wire.Item, error) {
	// Protobuf, whatever the client's encoding, so that all clients agree on the version.
	content, err := object.Marshal()
	if err != nil {
		return wire.Item{}, err
	}
	object.SetResourceVersion(t.versions.version(t.query.Resource, meta, content).String())
	return scheme.Encode(object, encoding)
}
