package main

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	gets        = 1000
	cachedLists = 9
	// startUpSettles outlasts the reading of its whole cache that Holdfast does after 5 s.
	startUpSettles = 7 * time.Second
	// yurthubSettles is how long it takes to stop trying upstream first.
	yurthubSettles = 20 * time.Second
)

// round has every subject running at once and taking turns, so that all meet the same machine.
type round struct {
	*workload
	results
	subjects, proxies []*subject
}

func runRound(w *workload, measured results) error {
	subjects, err := startSubjects(w, w.columns(), getPath)
	defer closeAll(subjects)
	if err != nil {
		return err
	}
	r := &round{workload: w, results: measured, subjects: subjects}
	r.proxies = slices.DeleteFunc(slices.Clone(subjects), func(s *subject) bool { return !s.isProxy() })
	time.Sleep(startUpSettles)
	var peaks []func() float64
	for _, s := range r.proxies {
		r.add(idleRSS, s, s.megabytes("VmRSS"))
		peaks = append(peaks, s.sampleAnonymous())
	}
	for _, step := range []func() error{r.lists, func() error { return r.gets(getOnline, r.subjects) }, r.watch, r.offline} {
		if err := step(); err != nil {
			return err
		}
	}
	for i, s := range r.proxies {
		r.add(peakAnon, s, peaks[i]())
		r.add(peakRSS, s, s.megabytes("VmHWM"))
	}
	return r.restart()
}

func (r *round) lists() error {
	for _, s := range r.subjects {
		before := s.cpu()
		took, err := s.list()
		if err != nil {
			return err
		}
		s.awaitQuiet()
		r.addTime(listCPU, s, s.cpu()-before)
		r.addTime(listOnline, s, took)
	}
	for _, s := range r.proxies {
		before := s.megabytesWritten()
		if _, err := s.list(); err != nil {
			return err
		}
		s.awaitQuiet()
		r.add(relistDisk, s, s.megabytesWritten()-before)
	}
	return nil
}

func (r *round) gets(at row, subjects []*subject) error {
	const turn = 50
	for range gets / turn {
		for _, s := range subjects {
			for range turn {
				_, took, err := s.get(getPath)
				if err != nil {
					return err
				}
				r.addTime(at, s, took)
			}
		}
	}
	return nil
}

func (r *round) watch() error {
	rv, err := r.currentRV()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	defer cancel()
	var watches errgroup.Group
	for _, s := range r.proxies {
		// The list first, as an informer does, so that the watch continues it.
		if _, err := s.list(); err != nil {
			return err
		}
		body, err := s.open(ctx, collection+"?watch=true&resourceVersion="+rv)
		if err != nil {
			return err
		}
		defer body.Close()
		watches.Go(func() error { return awaitEvents(body, r.updates) })
	}
	var before []time.Duration
	var written []float64
	for _, s := range r.proxies {
		s.awaitQuiet()
		before, written = append(before, s.cpu()), append(written, s.megabytesWritten())
	}
	if err := r.update(); err != nil {
		return err
	}
	if err := watches.Wait(); err != nil {
		return err
	}
	for i, s := range r.proxies {
		s.awaitQuiet()
		r.addTime(eventCPU, s, (s.cpu()-before[i])/time.Duration(r.updates))
		r.add(eventDisk, s, (s.megabytesWritten()-written[i])*1000/float64(r.updates))
	}
	return nil
}

func (r *round) offline() error {
	for _, s := range r.proxies {
		s.link.Refuse()
	}
	if r.yurthub != "" {
		time.Sleep(yurthubSettles)
	}
	for range cachedLists {
		for _, s := range r.proxies {
			took, err := s.list()
			if err != nil {
				return err
			}
			r.addTime(listCached, s, took)
			s.awaitQuiet()
		}
	}
	// The floor has no pages to replay, so there is no ratio.
	for _, s := range r.proxies[1 : 1+len(r.builds)] {
		took, err := s.listInPages()
		if err != nil {
			return err
		}
		r.addTime(listPaged, s, took)
	}
	return r.gets(getCached, r.proxies)
}

// restart leaves out the floor, which forgets everything.
func (r *round) restart() error {
	for _, s := range r.proxies[1:] {
		s.stop()
		took, err := s.start(getPath)
		if err != nil {
			return err
		}
		r.addTime(startUp, s, took)
		if took, err = s.list(); err != nil {
			return err
		}
		r.addTime(listAfterStart, s, took)
		s.stop()
	}
	return nil
}
