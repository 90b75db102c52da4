package cache

import (
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

// Row keys are hashes of JSON, so a renamed tag or a reordered field would hide every row that a release stored.
func TestRowKeysAreThoseOfFormat1(t *testing.T) {
	deployments := request.Resource{Group: "apps", Version: "v1", Plural: "deployments"}
	narrow := request.Query{
		Resource: deployments, Form: request.Metadata, Namespace: "ns", Name: "n", Labels: "a=b", Fields: "c=d",
	}
	pods := request.Query{Resource: request.Core("pods"), Form: request.Whole}
	owner := claimOwner{Identity: "id", UserAgent: "kubelet", Resource: deployments, Form: request.TableWithObjects}
	for name, key := range map[string]struct{ got, want string }{
		"view with every field": {rowKey(Key{"id", narrow}), "rf88959kgmAP0IJoHBGyV66Y"},
		"view of a full list":   {rowKey(Key{"id", pods}), "0PshL35xGXss03ecdtRc_-Dr"},
		"view of a Table":       {rowKey(Key{"id", pods.In(request.Table)}), "ssDU1NFObFommptjLRbA1_0S"},
		"claims":                {rowKey(owner), "gSwGeJwzfoaX8bWQX-hJ2GpS"},
		"resource":              {rowKey(deployments), "eWA4cGklhlfoS7EaijE6Vlb6"},
	} {
		if key.got != key.want {
			t.Errorf("%s: the key is %s, want %s", name, key.got, key.want)
		}
	}
}
