package policy

import (
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/holdfast-edge/holdfast/pkg/internal/cache"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// Mistakes names each CachePolicy whose nodeSelector the CRD lets through, but which selects no node since it is
// invalid.
func (c *Controller) Mistakes() (mistakes []status.Mistake) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, name := range slices.Sorted(maps.Keys(c.all)) {
		if _, err := metav1.LabelSelectorAsSelector(c.all[name].Spec.NodeSelector); err != nil {
			mistakes = append(mistakes, status.Mistake{
				Source: "CachePolicy " + name, Key: "spec.nodeSelector",
				Problem: "it is not valid, so the policy applies to no node: " + err.Error(), Cure: "correct it",
			})
		}
	}
	return mistakes
}

// Find returns the names of the CachePolicies whose settings have something.
func (c *Controller) Find(has func(cache.Policy) bool) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	names := slices.Sorted(maps.Keys(c.all))
	return slices.DeleteFunc(names, func(name string) bool { return !has(c.all[name].Spec.Policy) })
}
