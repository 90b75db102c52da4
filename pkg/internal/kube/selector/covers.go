// Package selector decides whether a stored list can answer a narrower query, and picks that query's objects out of it.
//
// It does no I/O, and may not guess: if it cannot prove that one query covers another, or cannot evaluate a field as
// the API server does, it says no.
package selector

import (
	"slices"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Covers reports whether every object that inner selects is selected by outer too.
func Covers(outer, inner request.Query) bool {
	if outer.Resource != inner.Resource {
		return false
	}
	given := fieldTerms(inner)
	for _, term := range fieldTerms(outer) {
		if !fieldImplied(term, given) {
			return false
		}
	}
	if outer.Labels == "" || outer.Labels == inner.Labels {
		return true
	}
	givenLabels := labelTerms(inner)
	for _, term := range labelTerms(outer) {
		if !labelImplied(term, givenLabels) {
			return false
		}
	}
	return true
}

// OnlyExcludes reports whether a query selects everything, or everything but some objects, as kube-proxy's do.
func OnlyExcludes(q request.Query) bool {
	includesField := func(term fields.Requirement) bool { return term.Operator != selection.NotEquals }
	// A term that only excludes lets an object with no labels through.
	includesLabel := func(term labels.Requirement) bool { return !term.Matches(labels.Set{}) }
	return !slices.ContainsFunc(fieldTerms(q), includesField) && !slices.ContainsFunc(labelTerms(q), includesLabel)
}

// fieldTerms returns the terms of the query's field selector, and its namespace as one more. A Query's selectors are
// canonical, so they always parse.
func fieldTerms(q request.Query) fields.Requirements {
	var terms fields.Requirements
	if selector, err := fields.ParseSelector(q.FieldSelector()); err == nil {
		terms = selector.Requirements()
	}
	if q.Namespace != "" {
		inNamespace := fields.Requirement{Field: request.NamespaceField, Operator: selection.Equals, Value: q.Namespace}
		terms = append(terms, inNamespace)
	}
	return terms
}

func labelTerms(q request.Query) []labels.Requirement {
	terms, _ := labels.ParseToRequirements(q.Labels)
	return terms
}

// fieldImplied reports whether every object that matches the given terms matches term too.
func fieldImplied(term fields.Requirement, given fields.Requirements) bool {
	return slices.ContainsFunc(given, func(g fields.Requirement) bool {
		if g.Operator == selection.Equals && term.Operator == selection.NotEquals {
			// f=a implies f!=b.
			return g.Field == term.Field && g.Value != term.Value
		}
		return g == term
	})
}

// labelImplied is fieldImplied for labels. It looks for a counterexample among all the states of the label that the
// terms can tell apart: absent, each value that they mention, and some other value.
func labelImplied(term labels.Requirement, given []labels.Requirement) bool {
	if slices.ContainsFunc(given, term.Equal) {
		return true
	}
	if isNumeric(term) {
		return false
	}
	values := append(term.ValuesUnsorted(), "no valid label has this value")
	var constraints []labels.Requirement
	for _, g := range given {
		if g.Key() == term.Key() && !isNumeric(g) {
			constraints = append(constraints, g)
			values = append(values, g.ValuesUnsorted()...)
		}
	}
	states := []labels.Set{{}}
	for _, value := range values {
		states = append(states, labels.Set{term.Key(): value})
	}
	selector := labels.NewSelector().Add(constraints...)
	return !slices.ContainsFunc(states, func(state labels.Set) bool {
		return selector.Matches(state) && !term.Matches(state)
	})
}

func isNumeric(r labels.Requirement) bool {
	return r.Operator() == selection.GreaterThan || r.Operator() == selection.LessThan
}
