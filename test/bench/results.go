package main

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// row is one thing that is measured. Times are shown beside their ratio to the floor.
type row struct{ title, unit string }

var (
	listCPU        = row{"CPU to relay and store the list", "ms"}
	listOnline     = row{"The list online", "ms"}
	listCached     = row{"The list from the cache", "ms"}
	listPaged      = row{"The same in pages of 500", "ms"}
	listAfterStart = row{"The same, first after a start", "ms"}
	getCached      = row{"GET from the cache", "µs"}
	getOnline      = row{"GET online", "µs"}
	eventCPU       = row{"CPU for a watch event", "µs"}
	eventDisk      = row{"Written to disk for each of those events", "KB"}
	relistDisk     = row{"Written to disk by an unchanged relist", "MB"}
	idleRSS        = row{"Idle RSS", "MB"}
	peakRSS        = row{"Peak RSS", "MB"}
	peakAnon       = row{"Peak anonymous memory", "MB"}
	startUp        = row{"Start to first answer, upstream refusing", "ms"}

	rows = []row{listCPU, listOnline, listCached, listPaged, listAfterStart, getCached, getOnline, eventCPU, eventDisk, relistDisk, idleRSS, peakRSS, peakAnon, startUp}
)

type cell struct {
	row     row
	subject string
}

type results map[cell][]float64

func (r results) add(at row, s *subject, value float64) {
	r[cell{at, s.name}] = append(r[cell{at, s.name}], value)
}

func (r results) addTime(at row, s *subject, took time.Duration) {
	r.add(at, s, float64(took)/float64(map[string]time.Duration{"ms": time.Millisecond, "µs": time.Microsecond}[at.unit]))
}

func (r results) median(at row, subject string) (float64, bool) {
	values := slices.Sorted(slices.Values(r[cell{at, subject}]))
	if len(values) == 0 {
		return 0, false
	}
	return values[len(values)/2], true
}

func (r results) print(title string, rows []row, columns []string) {
	fmt.Printf("\n| %s | %s |\n|%s\n", title, strings.Join(columns, " | "), strings.Repeat("---|", len(columns)+1))
	for _, at := range rows {
		floor, hasFloor := r.median(at, floorName)
		line := "| " + at.title + " |"
		for _, name := range columns {
			value, ok := r.median(at, name)
			switch {
			case !ok:
			case at.unit == "MB" || at.unit == "KB":
				line += fmt.Sprintf(" %.1f %s", value, at.unit)
			case hasFloor && name != floorName:
				line += fmt.Sprintf(" %.0f %s (%.2f×)", value, at.unit, value/floor)
			default:
				line += fmt.Sprintf(" %.0f %s", value, at.unit)
			}
			line += " |"
		}
		fmt.Println(line)
	}
}
