package request

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// WithSelectors returns the query with the two selectors in canonical form: their terms are sorted, unique, and spelled
// in one way. A selector on metadata.name alone becomes the query's Name, so that it equals a GET of that object.
func (q Query) WithSelectors(labelSelector, fieldSelector string) (Query, error) {
	var err error
	q.Labels, err = canonicalLabels(labelSelector)
	if err != nil {
		return q, fmt.Errorf("labelSelector: %w", err)
	}
	selector, err := fields.ParseSelector(fieldSelector)
	if err != nil {
		return q, fmt.Errorf("fieldSelector: %w", err)
	}
	var terms []string
	for _, r := range selector.Requirements() {
		operator := "="
		if r.Operator == selection.NotEquals {
			operator = "!="
		}
		if r.Field == "" || strings.ContainsAny(r.Field, `!\`) {
			return q, errors.New("fieldSelector: a term has no valid field name")
		}
		terms = append(terms, r.Field+operator+fields.EscapeValue(r.Value))
	}
	terms = sortedSet(terms)
	q.Fields = strings.Join(terms, ",")
	if name, ok := selector.RequiresExactMatch(NameField); ok && len(terms) == 1 && q.Labels == "" && IsName(name) {
		q.Name, q.Fields = name, ""
	}
	return q, nil
}

func canonicalLabels(selector string) (string, error) {
	if selector == "" {
		return "", nil
	}
	requirements, err := labels.ParseToRequirements(selector)
	if err != nil {
		return "", err
	}
	terms := make([]string, 0, len(requirements))
	for _, r := range requirements {
		values := sortedSet(r.ValuesUnsorted())
		switch r.Operator() {
		case selection.Equals, selection.DoubleEquals, selection.In:
			terms = append(terms, setTerm(r.Key(), "=", " in ", values))
		case selection.NotEquals, selection.NotIn:
			terms = append(terms, setTerm(r.Key(), "!=", " notin ", values))
		default:
			terms = append(terms, r.String())
		}
	}
	return strings.Join(sortedSet(terms), ","), nil
}

// setTerm spells a term with the operator for a single value or with that for several, so that "a in (x)" equals "a=x".
func setTerm(key, single, several string, values []string) string {
	if len(values) == 1 {
		return key + single + values[0]
	}
	return key + several + "(" + strings.Join(values, ",") + ")"
}

func sortedSet(terms []string) []string {
	slices.Sort(terms)
	return slices.Compact(terms)
}
