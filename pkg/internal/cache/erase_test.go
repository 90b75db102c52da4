package cache

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
)

func TestOneCallers404ErasesOnlyItsOwnViews(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(kubelet, everything, 10, one)
	f.list(pod, everything, 10, one)
	f.get(pod, two)

	f.ResourceGone("stranger", everything)
	if e := f.entryOf(kubelet, everything); !e.Stored || e.Stale {
		t.Fatalf("after a 404 to a caller that had stored nothing, the node's view is %+v", e)
	}

	f.ResourceGone(pod.Identity, everything)
	f.wantUnknown(pod, everything, "never stored")
	f.wantUnknown(pod, named(two.key), "never stored")
	f.wantServed(kubelet, everything, 10, one)
	if !f.entryOf(kubelet, everything).NeedsRelist || f.RESTMapping(configMaps).Kind == "" {
		t.Error("the node's view is not checked with its own credential, or has lost its kind")
	}

	f.ResourceGone(kubelet.Identity, everything)
	f.wantUnknown(kubelet, everything, "never stored")
	if mapping := f.RESTMapping(configMaps); mapping != (RESTMapping{}) {
		t.Errorf("the mapping %+v outlived the last view", mapping)
	}
}

func TestResetRemovesTheDamagedCopy(t *testing.T) {
	f := newFixture(t, Refuse)
	path := filepath.Join(f.dir, "cache.db.damaged")
	f.must(os.WriteFile(path, []byte("another cluster's Secrets"), 0o600))
	f.Reset()
	f.flush()
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the copy is still there: %v", err)
	}
}

func TestEraseAsksAgainAboutAViewThatWasDeniedMeanwhile(t *testing.T) {
	f := newFixture(t, Refuse)
	f.list(pod, everything, 10, one)
	f.get(pod, one)
	erased := f.Erase(func(e Entry) bool {
		if e.Single {
			f.Forbid(pod, named(one.key), request.Get)
		}
		return e.Single && !e.Denied
	})
	if erased != 0 {
		t.Errorf("%d entries were erased", erased)
	}
	f.wantUnknown(pod, named(one.key), forbidden)
}
