//go:build faults

package integration

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
)

// gauge is one measure of what Holdfast takes up, and how far it may drift without a leak.
type gauge struct {
	metric string
	slack  float64
}

var gauges = []gauge{
	{"go_goroutines", 10},
	{"process_open_fds", 4},
	// The collector's goal is twice the live heap, and unlike the heap it is no sawtooth.
	{"go_memstats_next_gc_bytes", 4 << 20},
	{"process_resident_memory_bytes", 8 << 20},
	{"holdfast_cache_file_bytes", 1 << 20},
}

// footprint holds a value for each metric.
type footprint map[string]float64

func (f *fixture) footprint() footprint {
	f.t.Helper()
	values := footprint{}
	for _, g := range gauges {
		var err error
		values[g.metric], err = f.holdfast.Metric(g.metric)
		check(f.t, err)
	}
	return values
}

func (now footprint) grewSince(before footprint) (err error) {
	for _, g := range gauges {
		if was, measured := before[g.metric]; measured && now[g.metric] > was+g.slack {
			err = errors.Join(err, fmt.Errorf("%s grew from %.0f to %.0f", g.metric, was, now[g.metric]))
		}
	}
	return err
}

func median(samples []footprint) footprint {
	middle := footprint{}
	for _, g := range gauges {
		var values []float64
		for _, sample := range samples {
			values = append(values, sample[g.metric])
		}
		slices.Sort(values)
		middle[g.metric] = values[len(values)/2]
	}
	return middle
}

// openAndDrop hangs up on each request as soon as it has its headers.
func (c client) openAndDrop(path string, times, code int) {
	const workers = 20
	var group sync.WaitGroup
	for range workers {
		group.Go(func() {
			for range times / workers {
				raw, err := c.open(c.t.Context(), http.MethodGet, path, nil)
				if err == nil {
					err = errors.Join(equal("the status", raw.StatusCode, code), raw.Body.Close())
				}
				if err != nil {
					c.t.Errorf("%s: %v", path, err)
					return
				}
			}
		})
	}
	group.Wait()
}

func TestFaultDroppedWatchesAndRetriesLeaveNothingBehind(t *testing.T) {
	f := startWarm(t)
	watch := watching(f.configMaps(), f.operator.warm(f.configMaps()).rv())
	exercise := func(times int) {
		f.operator.openAndDrop(watch, times, http.StatusOK)
		f.cut()
		f.wantOffline()
		f.operator.openAndDrop(watch, times, http.StatusOK)
		f.operator.openAndDrop(f.path("secrets"), times/2, http.StatusServiceUnavailable)
		f.reconnect()
		f.operator.warm(f.configMaps())
		f.awaitQuietLink()
	}
	exercise(100)
	before := f.footprint()
	// Go hands freed memory back to the kernel over minutes.
	delete(before, "process_resident_memory_bytes")
	exercise(10_000)
	eventually(t, func() error { return f.footprint().grewSince(before) })
	t.Logf("before: %v\nafter: %v", before, f.footprint())
}
