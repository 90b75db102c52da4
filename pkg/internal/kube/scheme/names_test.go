package scheme

import (
	"slices"
	"strings"
	"testing"
)

func TestResourceArgs(t *testing.T) {
	known := append(slices.Clone(builtIn),
		Names{Group: "example.com", Plural: "mice", Kind: "Mouse", Singular: "rodent", ShortNames: []string{"ms"}},
		Names{Group: "v1.example.com", Plural: "mice"},
		Names{Group: "serving.knative.dev", Plural: "services", Kind: "Service"},
		Names{Plural: "serviceaccounts/token"},
	)
	for want, texts := range map[string]string{
		"secrets":                              "secrets secret Secret Secrets SECRETS secrets.v1 secrets.v1. secrets.core v1/secrets v1/Secret core/v1/secrets /api/v1/secrets",
		"leases.coordination.k8s.io":           "leases Lease leases.coordination leases.coordination.k8s.io lease.v1.coordination.k8s.io coordination.k8s.io/leases",
		"deployments.apps":                     "deployment deploy deployments.v1 Deployment.apps apps/v1/deployments apps/deployments",
		"services":                             "services svc Service",
		"services.serving.knative.dev":         "service.serving.knative.dev",
		"events events.events.k8s.io":          "events ev",
		"events.events.k8s.io":                 "events.events.k8s.io",
		"mice.example.com":                     "mice.example.com Mouse rodent ms mouse.v2.example.com example.com/v1/Mouse",
		"mice.example.com mice.v1.example.com": "mice mice.v1.example.com",
		"serviceaccounts/token":                "serviceaccounts/token ServiceAccount/token sa/token",
		"":                                     "secrts mouses secrets.apps mice.example deployments.app token",
	} {
		for text := range strings.FieldsSeq(texts) {
			arg, err := ParseResourceArg(text)
			var got []string
			for _, names := range known {
				if arg.Matches(names) {
					got = append(got, names.String())
				}
			}
			if err != nil || strings.Join(got, " ") != want {
				t.Errorf("%s names %q, error %v; want %q", text, got, err, want)
			}
		}
	}
	for _, text := range []string{"", "*", "secrets/password", "pods/log", "pods/token", "a..b", "secret s"} {
		if _, err := ParseResourceArg(text); err == nil {
			t.Errorf("%q is taken for a resource", text)
		}
	}
}
