package check

import "k8s.io/apimachinery/pkg/types"

// noLeases declares none. The integration tests cover those that are declared.
type noLeases struct{}

func (noLeases) Explain(types.NamespacedName, string) (bool, string) { return false, "" }
