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

type step func(*follower, context.Context) error

// The first absence proven in a view, and the first correction of a watch, read the whole view. So those are prepared.
var operations = []operation{
	{title: "Online: a watch event", run: (*follower).changeSlice, times: 200},
	{title: "GET of a present object", prepare: []step{(*follower).cut, (*follower).follow}, run: (*follower).getPresent, times: 500},
	{title: "GET of an absent object", prepare: []step{(*follower).getAbsent}, run: (*follower).getAbsent, times: 500},
	{title: "A list of one name", run: (*follower).listOneName, times: 500},
	{title: "A write that changes nothing", run: (*follower).patchNothing, times: 200},
	{title: "A pod's status patch, shown on a watch", prepare: []step{(*follower).movePod}, run: (*follower).movePod, times: 50},
	{title: "Just after a reconnect: a Service's and a slice's events", prepare: []step{(*follower).reconnect}, run: (*follower).changeServiceAndSlice, times: 100},
	{title: "One GET of an absent object, after the view has changed", beforeTurn: []step{(*follower).reconnect, (*follower).changeSlice, (*follower).cut, (*follower).awaitFirstProbes}, run: (*follower).getAbsent, times: 1},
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
		if err := w.createServices(ctx, size); err != nil {
			return err
		}
	}
	var followers []*follower
	for _, b := range w.builds {
		for _, size := range sizes {
			subject, err := newSubject(w, b.name)
			if err != nil {
				return err
			}
			defer subject.close()
			s := &follower{subject: subject, size: size}
			defer s.stopWatches()
			if err := s.boot(ctx); err != nil {
				return err
			}
			followers = append(followers, s)
		}
	}
	time.Sleep(startUpSettles)

	measured := results{}
	for _, op := range operations {
		log.Print(op.title)
		if err := op.measure(ctx, followers, w.rounds, measured); err != nil {
			return fmt.Errorf("%s: %w", op.title, err)
		}
	}
	printGrowth(followers, measured)
	return nil
}

func (op operation) row() row { return row{op.title, "µs"} }

func (s *follower) column() string { return fmt.Sprintf("%s among %d", s.name, s.size) }

func (s *follower) do(ctx context.Context, steps []step) error {
	for _, step := range steps {
		if err := step(s, ctx); err != nil {
			return err
		}
	}
	return nil
}

// measure lets the followers take turns, so that all meet the same machine.
func (op operation) measure(ctx context.Context, followers []*follower, turns int, measured results) error {
	for _, s := range followers {
		if err := s.do(ctx, op.prepare); err != nil {
			return err
		}
	}
	for range turns {
		for _, s := range followers {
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

// printGrowth takes the followers in pairs, the small one first.
func printGrowth(followers []*follower, measured results) {
	fmt.Print("\n| CPU for |")
	for _, s := range followers {
		fmt.Printf(" %s |", s.column())
	}
	fmt.Printf("\n|%s\n", strings.Repeat("---|", len(followers)+1))
	for _, op := range operations {
		fmt.Printf("| %s |", op.title)
		for pair := range slices.Chunk(followers, 2) {
			few, _ := measured.median(op.row(), pair[0].column())
			many, _ := measured.median(op.row(), pair[1].column())
			fmt.Printf(" %.0f µs | %.0f µs (%.2f×) |", few, many, many/few)
		}
		fmt.Println()
	}
}
