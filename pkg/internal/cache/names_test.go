package cache

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
)

func TestNamesOfCustomResourcesAreRecordedAndNeverGuessed(t *testing.T) {
	f := newFixture(t, Refuse)
	f.SetPolicy(Policy{NeverStore: []string{"widget", "ms"}})
	want := func(resource string, stored, needsDiscovery bool) {
		t.Helper()
		if s, n := f.Policy().Stores(resource), f.NeedsDiscovery(resource); s != stored || n != needsDiscovery {
			t.Errorf("%s: that it is stored is %t, and that it needs discovery %t", resource, s, n)
		}
	}
	want("secrets", true, false)
	want("widgets.example.com", true, true)
	f.AddRESTMapping(request.Resource{Group: "example.com", Version: "v1", Plural: "widgets"}, RESTMapping{Kind: "Widget"})
	want("widgets.example.com", false, false)
	f.SetDiscovery(Discovery{Resources: []scheme.Names{
		{Group: "example.com", Plural: "mice", ShortNames: []string{"ms"}}, {Group: "example.com", Plural: "cats"},
	}})
	want("mice.example.com", false, false)
	want("cats.example.com", true, false)

	f.SetPolicy(Policy{NeverStore: []string{"payments.example.com"}})
	want("ippools.crd.projectcalico.org", true, false)
}
