//go:build faults

package integration

import (
	"bufio"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

const residentBound = 128_000_000

// peakResident is the kernel's own high-water mark, which misses no spike between two samples.
func (f *fixture) peakResident() int {
	f.t.Helper()
	status, err := os.Open(fmt.Sprintf("/proc/%d/status", f.holdfast.PID()))
	check(f.t, err)
	defer status.Close()
	for lines := bufio.NewScanner(status); lines.Scan(); {
		if words := strings.Fields(lines.Text()); words[0] == "VmHWM:" {
			kibibytes, err := strconv.Atoi(words[1])
			check(f.t, err)
			return kibibytes << 10
		}
	}
	f.t.Fatal("the process has no VmHWM")
	return 0
}

func TestFaultNoBadNeighbourSwellsHoldfastOrHoldsUpTheNode(t *testing.T) {
	const lasts = 8 * time.Second
	for _, name := range slices.Sorted(maps.Keys(careless{}.ways())) {
		t.Run(name, func(t *testing.T) {
			f := start(t, "--log-level=info")
			misbehave, good := f.badNeighbours()[name], f.addGoodNeighbours()
			beside(t, misbehave, func() {
				for began := time.Now(); time.Since(began) < lasts; time.Sleep(500 * time.Millisecond) {
					good.wantServed()
				}
				f.wantSmallFootprint()
				good.wantRecordedOnTime()
			})
		})
	}
}

func TestFaultNoBadNeighbourSwellsHoldfastOffline(t *testing.T) {
	const lasts = 5 * time.Second
	for _, name := range []string{"unfinished bodies of a pod", "unread lists", "unread lists over HTTP/1.1", "unread objects", "unread watches"} {
		t.Run(name, func(t *testing.T) {
			f := start(t, "--log-level=info")
			c, good := f.newCareless(), f.addGoodNeighbours()
			c.overHTTP2.withToken(c.token).accepting(asProtobuf).warm(c.configMaps)
			f.node.warm(f.nodePods())
			f.settle()
			f.cut()
			c.overHTTP2.withToken(c.token).accepting(asProtobuf).cached(c.configMaps)
			beside(t, c.ways()[name], func() {
				for began := time.Now(); time.Since(began) < lasts; time.Sleep(500 * time.Millisecond) {
					within(t, answerBound, func() {
						f.node.cached(f.nodePods())
						good.coreDNS.cached(f.configMaps())
					})
				}
				f.wantSmallFootprint()
			})
		})
	}
}

func (f *fixture) wantSmallFootprint() {
	f.t.Helper()
	peak := f.peakResident()
	f.t.Logf("peak RSS: %d MB", peak/1e6)
	if peak >= residentBound {
		f.t.Errorf("the bound is %d MB", residentBound/1_000_000)
	}
}
