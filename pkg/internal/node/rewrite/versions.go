package rewrite

import (
	"bytes"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/request"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

const (
	// An informer skips an update whose version is unchanged, so each rewriting
	// of an object needs a version of its own. These cycle through the numbers
	// that a new API server spends on its own set-up. So none is a version that
	// the object ever had, none is ahead of a view, and an update that quotes
	// one fails.
	versionCycle = 60
	// restartStep passes over the versions that a crash may have kept off the disk.
	restartStep = 7
	// correctFor is how long after its last rewriting an object is still sent to each new watch.
	correctFor = time.Hour
)

// syntheticVersions records the objects that some client may have in rewritten form, and the resourceVersion that each
// was last shown under.
type syntheticVersions struct {
	table   *store.Table[versionRow]
	mu      sync.Mutex
	entries map[string]*versionEntry
}

type versionRow struct {
	Resource  request.Resource `json:"resource"`
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Content   []byte           `json:"content"`
	Version   wire.RV          `json:"version"`
}

type versionEntry struct {
	versionRow
	step  wire.RV
	shown time.Time
}

func loadSyntheticVersions(s *store.Store) *syntheticVersions {
	v := &syntheticVersions{table: store.NewTable[versionRow](s, "rewritten"), entries: map[string]*versionEntry{}}
	v.table.Load(func(key string, row versionRow) { v.entries[key] = &versionEntry{row, restartStep, time.Now()} })
	return v
}

func versionKey(resource request.Resource, meta wire.Meta) string {
	return resource.String() + "/" + meta.Key()
}

// version returns the version under which the content is shown.
func (v *syntheticVersions) version(resource request.Resource, meta wire.Meta, content []byte) wire.RV {
	key, sum := versionKey(resource, meta), sha256.Sum256(content)
	v.mu.Lock()
	defer v.mu.Unlock()
	e := v.entries[key]
	if e == nil {
		e = &versionEntry{versionRow: versionRow{Resource: resource, Namespace: meta.Namespace, Name: meta.Name}, step: 1}
		v.entries[key] = e
	}
	e.shown = time.Now()
	if !bytes.Equal(e.Content, sum[:]) {
		e.Content, e.Version, e.step = sum[:], (e.Version+e.step-1)%versionCycle+1, 1
		v.table.Put(key, e.versionRow)
	}
	return e.Version
}

func (v *syntheticVersions) has(resource request.Resource, meta wire.Meta) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.entries[versionKey(resource, meta)] != nil
}

// concerns reports whether any of the rule's objects may need a correction.
func (v *syntheticVersions) concerns(rule *Rule) bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, e := range v.entries {
		if e.Resource == rule.Resource && rule.reaches(e.Namespace, e.Name) {
			return true
		}
	}
	return false
}

// Sweep forgets the objects that no rule has touched for long. It must be called every few minutes.
func (r *Rewriter) Sweep() {
	v := r.versions
	active := slices.DeleteFunc(slices.Clone(r.rules), func(rule Rule) bool {
		// A rule that keeps the true version has none to remember, so its entries may age. Those of objects that still
		// exist are renewed by each new watch.
		return rule.KeepsVersion || !rule.isActive()
	})
	isKept := func(e *versionEntry) bool {
		return slices.ContainsFunc(active, func(rule Rule) bool {
			return rule.Resource == e.Resource && rule.reaches(e.Namespace, e.Name)
		})
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	for key, e := range v.entries {
		if isKept(e) {
			e.shown = time.Now()
		} else if time.Since(e.shown) > correctFor {
			delete(v.entries, key)
			v.table.Delete(key)
		}
	}
}
