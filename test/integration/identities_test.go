//go:build faults

package integration

import (
	"strconv"
	"testing"
)

func TestFaultIdentitiesPastTheLimitPushOutOnlyPods(t *testing.T) {
	const identityLimit = 1024
	f := start(t, "--log-level=info")
	f.addPod("app", "secret")
	f.node.warm(f.nodePods())
	first := f.as(f.addAccount("first"))
	last := first
	for account := range identityLimit {
		last.warm("/version")
		// One connection carries them all.
		last = first.with("Authorization", "Bearer "+f.addAccount("account-"+strconv.Itoa(account)).Token)
	}
	last.warm("/version")
	f.cut()
	first.get("/version").wantRefused("credential")
	last.cached("/version")
	f.wantCurrent(f.node, f.nodePods())
}
