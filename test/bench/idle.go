package main

import (
	"context"
	"fmt"
	"time"
)

const day = 24 * time.Hour

// idleTraffic measures Holdfast's own bytes. Its clients hold watches that
// have no bookmarks and no events, so nothing else crosses the link. One
// Holdfast shows the steady cost; a second also does a day's comparing of views.
func idleTraffic(w *workload) error {
	if err := w.createConfigMaps(); err != nil {
		return err
	}
	w.accept = mediaTypes["protobuf"]
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var subjects []*subject
	for _, flags := range [][]string{nil, {"--verify-interval", (w.idle / 2).String()}} {
		s, err := newSubject(w, holdfastName)
		if err != nil {
			return err
		}
		defer s.close()
		s.argv = append(s.argv, flags...)
		if _, err = s.start(getPath); err != nil {
			return err
		}
		if err := holdWatches(ctx, s); err != nil {
			return err
		}
		subjects = append(subjects, s)
	}
	time.Sleep(30 * time.Second)
	total := func(s *subject) float64 {
		sent, received := s.link.Bytes()
		return float64(sent+received) / 1e6
	}
	steady, comparing := -total(subjects[0]), -total(subjects[1])
	time.Sleep(w.idle)
	steady, comparing = steady+total(subjects[0]), comparing+total(subjects[1])
	fmt.Printf("Holdfast's own TLS bytes a day: %.2f MB of pings and probes, %.2f MB of comparing views\n",
		steady*float64(day)/float64(w.idle), comparing-steady)
	return nil
}

// holdWatches opens about as many as a node with twenty pods has.
func holdWatches(ctx context.Context, s *subject) error {
	paths := []string{"/api/v1/services?", "/apis/discovery.k8s.io/v1/endpointslices?", "/api/v1/nodes?fieldSelector=metadata.name=" + nodeName, collection + "?"}
	for i := range min(30, s.w.objects) {
		paths = append(paths, collection+"?fieldSelector=metadata.name="+item(i).Name)
	}
	rv, err := s.w.currentRV()
	if err != nil {
		return err
	}
	// Holdfast fetches their views unaided.
	for _, path := range paths {
		if _, err := s.open(ctx, path+"&watch=true&resourceVersion="+rv); err != nil {
			return err
		}
	}
	return nil
}
