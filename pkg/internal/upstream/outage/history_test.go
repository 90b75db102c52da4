package outage

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/holdfast-edge/holdfast/pkg/internal/store"
	"github.com/holdfast-edge/holdfast/pkg/internal/store/storetest"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

var noon = time.Date(2026, time.March, 3, 12, 0, 0, 0, time.UTC)

// node is a History with its link. Its own clock is the bubble's, which begins in 2000, and so has not been set.
type node struct {
	*History
	t     *testing.T
	dir   string
	store *store.Store
	stop  func()
	// behind is how far the node's clock is behind upstream's, which reads noon when the node first boots.
	behind        time.Duration
	online, heard bool
	reason        string
}

func newNode(t *testing.T) *node {
	n := &node{t: t, dir: t.TempDir(), stop: func() {}, behind: time.Until(noon), reason: "refused"}
	n.reboot()
	return n
}

func (n *node) Describe(s *status.Status) {
	s.Online, s.Cause, s.Reason = n.online, status.CauseRefusal, n.reason
}

func (n *node) Now() time.Time {
	if !n.heard {
		return time.Time{}
	}
	return time.Now().Add(n.behind)
}

func (n *node) reboot() {
	n.stop()
	n.store, n.stop = storetest.Open(n.t, n.dir)
	n.online, n.heard = true, false
	n.History = Load(n.store, n)
	n.Update()
}

func (n *node) up(d time.Duration) {
	n.online, n.heard = true, true
	n.Update()
	time.Sleep(d)
}

func (n *node) down(d time.Duration) {
	n.online = false
	n.Update()
	time.Sleep(d)
}

// want takes each outage's start and end.
func (n *node) want(spans ...string) {
	n.t.Helper()
	show := func(t time.Time) string {
		if t.IsZero() {
			return "?"
		}
		return t.Sub(noon).String()
	}
	var got []string
	for _, o := range n.Outages() {
		got = append(got, show(o.Start)+" to "+show(o.End))
	}
	if !slices.Equal(got, spans) {
		n.t.Fatalf("counted from noon, the outages are %q, want %q", got, spans)
	}
}

func TestAnOutageSpansReboots(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.up(time.Hour)
		n.down(time.Hour)
		n.reboot()
		n.down(time.Hour)
		n.want("1h0m0s to ?")
		n.reboot()
		n.up(time.Hour)
		n.reboot()
		n.want("1h0m0s to 3h0m0s")
		if o := n.Outages()[0]; o.Failures != 1 || o.Cause != status.CauseRefusal || o.Reason != "refused" {
			t.Fatalf("the outage is %+v", o)
		}
	})
}

func TestABootOfflineWithAnUnsetClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.down(time.Hour)
		n.want("? to ?")
		n.up(time.Hour)
		n.want("0s to 1h0m0s")

		// Nothing measures the time across a second reboot.
		n.reboot()
		n.down(time.Hour)
		n.reboot()
		n.up(0)
		n.want("0s to 1h0m0s", "? to 3h0m0s")
	})
}

func TestABootOfflineWithASetClock(t *testing.T) {
	for ahead, want := range map[time.Duration][2]string{
		0:               {"1h0m0s to ?", "1h0m0s to 2h0m0s"},
		24 * time.Hour:  {"25h0m0s to ?", "? to 2h0m0s"},
		-24 * time.Hour: {"? to ?", "? to 2h0m0s"},
	} {
		synctest.Test(t, func(t *testing.T) {
			time.Sleep(time.Until(noon.Add(ahead)))
			n := newNode(t)
			n.down(0)
			n.up(time.Hour)
			n.reboot()
			n.down(time.Hour)
			n.want("0s to 0s", want[0])
			n.reboot()
			n.up(0)
			n.want("0s to 0s", want[1])
		})
	}
}

func TestAFlappingLinkIsOneOutageAndFewCommits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.up(0)
		n.down(time.Minute)
		before := n.store.Stats().WrittenBytes
		n.up(59 * time.Minute)
		commit := n.store.Stats().WrittenBytes - before
		for range 360 {
			n.down(5 * time.Second)
			n.up(5 * time.Second)
		}
		if written := n.store.Stats().WrittenBytes - before; commit == 0 || written > 12*commit {
			t.Errorf("an hour of flaps wrote %d bytes, and one commit %d", written, commit)
		}
		n.reboot()
		n.want("0s to 1m0s", "1h0m0s to 1h59m55s")
		if got := n.Outages()[1].Failures; got != 360 {
			t.Errorf("it counts %d failures, want 360", got)
		}
	})
}

func TestTheHistoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		n.reason = strings.Repeat("é", 5000)
		for range maxOutages + 5 {
			n.up(time.Hour)
			n.down(0)
		}
		n.reboot()
		outages := n.Outages()
		if first := outages[0]; len(outages) != maxOutages || first.Start.Sub(noon) != 6*time.Hour || first.Reason != strings.Repeat("é", maxReasonRunes) {
			t.Fatalf("there are %d outages, and the first is %+v", len(outages), first)
		}
	})
}
