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

// ledger records the objects that some client may hold in rewritten form.
type ledger struct {
	table   *store.Table[ledgerRow]
	mu      sync.Mutex
	entries map[string]*ledgerEntry
}

type ledgerRow struct {
	Resource  request.Resource `json:"resource"`
	Namespace string           `json:"namespace"`
	Name      string           `json:"name"`
	Content   []byte           `json:"content"`
	Version   wire.RV          `json:"version"`
}

type ledgerEntry struct {
	ledgerRow
	step  wire.RV
	shown time.Time
}

func newLedger(s *store.Store) *ledger {
	l := &ledger{table: store.NewTable[ledgerRow](s, "rewritten"), entries: map[string]*ledgerEntry{}}
	l.table.Load(func(key string, row ledgerRow) { l.entries[key] = &ledgerEntry{row, restartStep, time.Now()} })
	return l
}

func ledgerKey(resource request.Resource, meta wire.Meta) string {
	return resource.String() + "/" + meta.Key()
}

// version returns the version under which the content is shown.
func (l *ledger) version(resource request.Resource, meta wire.Meta, content []byte) wire.RV {
	key, sum := ledgerKey(resource, meta), sha256.Sum256(content)
	l.mu.Lock()
	defer l.mu.Unlock()
	e := l.entries[key]
	if e == nil {
		e = &ledgerEntry{ledgerRow: ledgerRow{Resource: resource, Namespace: meta.Namespace, Name: meta.Name}, step: 1}
		l.entries[key] = e
	}
	if e.shown = time.Now(); !bytes.Equal(e.Content, sum[:]) {
		e.Content, e.Version, e.step = sum[:], (e.Version+e.step-1)%versionCycle+1, 1
		l.table.Put(key, e.ledgerRow)
	}
	return e.Version
}

func (l *ledger) has(resource request.Resource, meta wire.Meta) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.entries[ledgerKey(resource, meta)] != nil
}

// concerns reports whether any of the rule's objects may need a correction.
func (l *ledger) concerns(rule *Rule) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.entries {
		if e.Resource == rule.Resource && rule.reaches(e.Namespace, e.Name) {
			return true
		}
	}
	return false
}

// Sweep forgets the objects that no rule has touched for long. It must be called every few minutes.
func (r *Rewriter) Sweep() {
	l := r.ledger
	active := func(e *ledgerEntry) bool {
		return slices.ContainsFunc(r.rules, func(rule Rule) bool {
			// With no version to remember, the entry of a deleted object can age. Each new watch refreshes the others.
			return rule.Resource == e.Resource && rule.reaches(e.Namespace, e.Name) && rule.isActive() && !rule.KeepsVersion
		})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for key, e := range l.entries {
		if active(e) {
			e.shown = time.Now()
		} else if time.Since(e.shown) > correctFor {
			delete(l.entries, key)
			l.table.Delete(key)
		}
	}
}
