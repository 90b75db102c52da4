package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"strings"
	"time"
)

// operation is work about one object. The operations run in order, and each starts from where the last left off.
type operation struct {
	title string
	// prepare runs once, and beforeTurn before each turn. Neither is measured.
	prepare, beforeTurn []step
	run                 step
	// times is how often it runs in one turn.
	times int
}

type step func(*site, context.Context) error

// The first absence proven in a view, and the first correction of a watch, read the whole view. So those are prepared.
var operations = []operation{
	{title: "Online: a watch event", run: (*site).changeSlice, times: 200},
	{title: "GET of a present object", prepare: []step{(*site).cut, (*site).follow}, run: (*site).getPresent, times: 500},
	{title: "GET of an absent object", prepare: []step{(*site).getAbsent}, run: (*site).getAbsent, times: 500},
	{title: "A list of one name", run: (*site).listOneName, times: 500},
	{title: "A write that changes nothing", run: (*site).patchNothing, times: 200},
	{title: "A pod's status patch, shown on a watch", prepare: []step{(*site).movePod}, run: (*site).movePod, times: 50},
	{title: "Just after a reconnect: a Service's and a slice's events", prepare: []step{(*site).reconnect}, run: (*site).changeServiceAndSlice, times: 100},
	{title: "One GET of an absent object, after the view has changed", beforeTurn: []step{(*site).reconnect, (*site).changeSlice, (*site).cut}, run: (*site).getAbsent, times: 1},
}

// oneObject measures how the CPU for work about one object grows among ten times as many.
func oneObject(w *workload) error {
	ctx := context.Background()
	w.accept = mediaTypes["protobuf"]
	sizes := []int{w.objects / 10, w.objects}
	if sizes[0] < 2 {
		return fmt.Errorf("-objects: the %s suite needs at least 20", oneObjectSuite)
	}
	for _, size := range sizes {
		if err := w.createSite(ctx, size); err != nil {
			return err
		}
	}
	var sites []*site
	for _, b := range w.builds {
		for _, size := range sizes {
			subject, err := newSubject(w, b.name)
			if err != nil {
				return err
			}
			defer subject.close()
			s := &site{subject: subject, size: size}
			defer s.stopWatches()
			if err := s.boot(ctx); err != nil {
				return err
			}
			sites = append(sites, s)
		}
	}
	time.Sleep(startUpSettles)

	measured := results{}
	for _, op := range operations {
		log.Print(op.title)
		if err := op.measure(ctx, sites, w.rounds, measured); err != nil {
			return fmt.Errorf("%s: %w", op.title, err)
		}
	}
	printGrowth(sites, measured)
	return nil
}

func (op operation) row() row { return row{op.title, "µs"} }

func (s *site) column() string { return fmt.Sprintf("%s among %d", s.name, s.size) }

func (s *site) do(ctx context.Context, steps []step) error {
	for _, step := range steps {
		if err := step(s, ctx); err != nil {
			return err
		}
	}
	return nil
}

// measure lets the sites take turns, so that all meet the same machine.
func (op operation) measure(ctx context.Context, sites []*site, turns int, measured results) error {
	for _, s := range sites {
		if err := s.do(ctx, op.prepare); err != nil {
			return err
		}
	}
	for range turns {
		for _, s := range sites {
			if err := s.do(ctx, op.beforeTurn); err != nil {
				return err
			}
			s.awaitQuiet()
			before := s.cpu()
			if err := s.do(ctx, slices.Repeat([]step{op.run}, op.times)); err != nil {
				return err
			}
			s.awaitQuiet()
			at := cell{op.row(), s.column()}
			measured[at] = append(measured[at], float64((s.cpu()-before).Microseconds())/float64(op.times))
		}
	}
	return nil
}

// printGrowth takes the sites in pairs, the small one first.
func printGrowth(sites []*site, measured results) {
	fmt.Print("\n| CPU for |")
	for _, s := range sites {
		fmt.Printf(" %s |", s.column())
	}
	fmt.Printf("\n|%s\n", strings.Repeat("---|", len(sites)+1))
	for _, op := range operations {
		fmt.Printf("| %s |", op.title)
		for pair := range slices.Chunk(sites, 2) {
			few, _ := measured.median(op.row(), pair[0].column())
			many, _ := measured.median(op.row(), pair[1].column())
			fmt.Printf(" %.0f µs | %.0f µs (%.2f×) |", few, many, many/few)
		}
		fmt.Println()
	}
}
