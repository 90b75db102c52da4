// Package outage keeps the history of the link's last outages, through restarts and reboots. Nothing in Holdfast acts
// on that history: it is for people to read.
package outage

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

const (
	rowKey         = "history"
	maxOutages     = 20
	maxReasonRunes = 200
	// stableAfter is how long the link must stay up for its next failure to be another outage. So a flapping link takes
	// one entry, and does not push the others out.
	stableAfter = 10 * time.Minute
)

// earliest is before Holdfast's first release, so a clock that reads less has not been set.
var earliest = time.Date(2025, time.January, 1, 0, 0, 0, 0, time.UTC)

// Link is the part of upstream.Pool that a History reads.
type Link interface {
	Describe(*status.Status)
	// Now returns upstream's time, or zero if upstream has not been heard since the process started.
	Now() time.Time
}

// History is the last outages.
type History struct {
	link  Link
	table *store.Table[[]status.Outage]

	mu      sync.Mutex
	outages []status.Outage
	// began is set while the last outage has only this node's clock to date its start. Its monotonic reading gives the
	// true start once upstream has told the time.
	began time.Time
}

// Load reads the history. An outage that the last process left open goes on until upstream is heard.
func Load(s *store.Store, link Link) *History {
	h := &History{link: link, table: store.NewTable[[]status.Outage](s, "outages")}
	h.outages, _ = h.table.Get(rowKey)
	return h
}

// Outages returns the history, oldest first.
func (h *History) Outages() []status.Outage {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.outages)
}

// Update looks at the link. Call it whenever that may have gone down or come up. It does not block.
func (h *History) Update() {
	h.mu.Lock()
	defer h.mu.Unlock()
	var link status.Status
	h.link.Describe(&link)
	now, last := h.link.Now(), h.last()
	switch lasts := last != nil && last.End.IsZero(); {
	case !link.Online && !lasts:
		h.begin(now, link.Cause, link.Reason)
	// At a start the link counts as online before anything has been heard.
	case link.Online && lasts && !now.IsZero():
		h.end(now)
	default:
		return
	}
	// While the link flaps, its changes go to disk with other writes, and cost no commit of their own.
	if h.last().Failures > 1 {
		h.table.PutLazily(rowKey, slices.Clone(h.outages))
	} else {
		h.table.Put(rowKey, slices.Clone(h.outages))
	}
}

func (h *History) last() *status.Outage {
	if len(h.outages) == 0 {
		return nil
	}
	return &h.outages[len(h.outages)-1]
}

func (h *History) begin(now time.Time, cause status.Cause, reason string) {
	last, byOwnClock := h.last(), now.IsZero()
	if byOwnClock {
		now = time.Now()
	}
	isTrusted := !byOwnClock || now.After(earliest) && (last == nil || !now.Before(last.End))
	if last == nil || !isTrusted || now.Sub(last.End).Abs() >= stableAfter {
		h.outages = append(h.outages[max(0, len(h.outages)+1-maxOutages):], status.Outage{})
		last = h.last()
		if isTrusted {
			last.Start = toSecond(now)
		}
		if byOwnClock {
			h.began = now
		}
	}
	last.Failures++
	last.End, last.Cause, last.Reason = time.Time{}, cause, fmt.Sprintf("%.*s", maxReasonRunes, reason)
}

func (h *History) end(now time.Time) {
	last := h.last()
	last.End = toSecond(now)
	if !h.began.IsZero() {
		last.Start, h.began = toSecond(now.Add(-time.Since(h.began))), time.Time{}
	}
	// Upstream tells the time in whole seconds, so a short outage can seem to end just before it began. A greater
	// difference means that the start was read from a clock that was ahead.
	if ahead := last.Start.Sub(last.End); ahead > time.Minute {
		last.Start = time.Time{}
	} else if ahead > 0 {
		last.Start = last.End
	}
}

func toSecond(t time.Time) time.Time { return t.UTC().Truncate(time.Second) }
