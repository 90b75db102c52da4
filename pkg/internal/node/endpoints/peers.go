package endpoints

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
)

// peers holds the last report of each node of the site that has ever made one.
type peers struct {
	grace   *gracePeriod
	bootID  string
	changed func(inputs ...string)
	// table carries the reports from a clean stop to the next start, so that a restart shows clients no change. To
	// write each report as it comes would wear the disk.
	table *store.Table[storedReport]
	// inForce has every peer, with nil for one about whose pods upstream is believed. The map is replaced, not changed.
	inForce atomic.Pointer[map[string]*Report]

	mu     sync.Mutex
	byName map[string]peer
}

type peer struct {
	report *Report
	// silentSince is zero while the peer is heard.
	silentSince time.Time
}

type storedReport struct {
	Report
	// BootID is this node's. What it heard before a reboot is too old to use.
	BootID string `json:"bootID"`
}

func newPeers(options Options, grace *gracePeriod) *peers {
	p := &peers{
		grace: grace, bootID: options.BootID, changed: options.Changed,
		table: store.NewTable[storedReport](options.Store, "peer-reports"), byName: map[string]peer{},
	}
	inForce := map[string]*Report{}
	var stored []string
	p.table.Load(func(name string, row storedReport) {
		stored = append(stored, name)
		if options.Site && row.BootID == p.bootID {
			p.byName[name], inForce[name] = peer{report: &row.Report}, &row.Report
		}
	})
	for _, name := range stored {
		p.table.Delete(name)
	}
	p.inForce.Store(&inForce)
	return p
}

func (p *peers) save() {
	for name, report := range *p.inForce.Load() {
		if report != nil {
			p.table.Put(name, storedReport{*report, p.bootID})
		}
	}
}

// SetPeers names the nodes of the site that have ever reported, and forgets any other.
func (o *Overlay) SetPeers(names []string) {
	// Offline, a peer has no ready pod until it is heard: it may have rebooted, and given their addresses to others.
	unheard := peer{report: &Report{Synced: true}}
	o.updatePeers(func(byName map[string]peer) {
		maps.DeleteFunc(byName, func(name string, _ peer) bool { return !slices.Contains(names, name) })
		for _, name := range names {
			if _, known := byName[name]; !known {
				byName[name] = unheard
			}
		}
	})
}

// Heard takes a peer's report, which replaces its last.
func (o *Overlay) Heard(name string, report Report) {
	o.updatePeers(func(byName map[string]peer) { byName[name] = peer{report: &report} })
}

// Silent takes the news that a peer is no longer heard. It then counts as having reported no pod, which isBelieved
// puts into force only if its last report was, or once this node is offline.
func (o *Overlay) Silent(name string) {
	o.updatePeers(func(byName map[string]peer) {
		if last, known := byName[name]; known && last.silentSince.IsZero() {
			byName[name] = peer{&Report{Synced: last.report.Synced}, time.Now()}
		}
	})
}

func (o *Overlay) updatePeers(change func(map[string]peer)) {
	o.peers.update(change)
	o.wake.Send()
}

// reconsider applies the start or end of the grace period, and the passing of time.
func (p *peers) reconsider() { p.update(func(map[string]peer) {}) }

// isBelieved is true while this node or the peer may be out of step with upstream. A silent peer cannot say that it
// is back in step, so upstream is believed again once it has had time to notice a dead node by itself.
func (p *peers) isBelieved(node peer) bool {
	return p.grace.isActive() ||
		!node.report.Synced && (node.silentSince.IsZero() || time.Since(node.silentSince) <= graceFor)
}

func (p *peers) update(change func(map[string]peer)) {
	p.mu.Lock()
	change(p.byName)
	previous, next := *p.inForce.Load(), map[string]*Report{}
	for name, node := range p.byName {
		if next[name] = nil; p.isBelieved(node) {
			next[name] = node.report
		}
	}
	if !maps.Equal(previous, next) {
		p.inForce.Store(&next)
	}
	p.mu.Unlock()
	// A report that comes into force, ends, or becomes partial also concerns the pods that it does not name.
	if !maps.EqualFunc(previous, next, func(a, b *Report) bool {
		return a == b || a != nil && b != nil && a.Partial == b.Partial
	}) {
		p.changed()
		return
	}
	var uids []string
	for name, report := range next {
		if report != previous[name] {
			uids = append(uids, report.podsChangedSince(previous[name])...)
		}
	}
	if uids != nil {
		p.changed(uids...)
	}
}

// reportOf returns nil unless the node is a peer whose report is in force.
func (p *peers) reportOf(node string) *Report { return (*p.inForce.Load())[node] }

func (p *peers) anyInForce() bool {
	for _, report := range *p.inForce.Load() {
		if report != nil {
			return true
		}
	}
	return false
}

// statusOf looks only at the report of the node on which upstream has placed the pod.
func (p *peers) statusOf(e endpoint) (PodStatus, bool) {
	report := p.reportOf(e.node)
	if report == nil {
		return PodStatus{}, false
	}
	status, reported := report.Pods[e.uid]
	return status, reported || !report.Partial
}
