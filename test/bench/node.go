package main

import (
	"context"
	"fmt"
	"log"
	"slices"
	"time"
)

const (
	// loneChanges are far enough apart for each to have a commit to itself.
	loneChanges = 10
	idleWatches = 2200
	// restFor lets a collection and the handing back of its memory follow the work.
	restFor = 10 * time.Second
	// bootSettles also outlasts the first two checks that Holdfast makes for its Node's condition.
	bootSettles = 45 * time.Second
)

var (
	bootLink    = row{"Link, for the node's boot", "KB"}
	bootDisk    = row{"Disk, for that boot", "KB"}
	restingRSS  = row{"RSS at rest", "MB"}
	restingAnon = row{"Anonymous memory at rest", "MB"}
	eventSize   = row{"One change to a slice, as an event", "KB"}
	changeLink  = row{"Link, for that change", "KB"}
	changeDisk  = row{"Disk, for that change when it comes alone", "KB"}
	dayLink     = row{"Link, for a day with no change", "MB"}
	dayDisk     = row{"Disk, for that day", "MB"}
	watchCost   = row{fmt.Sprintf("Memory for each of %d more idle watches", idleWatches), "KB"}

	nodeRows = []row{bootLink, bootDisk, restingRSS, restingAnon, eventSize, changeLink, changeDisk, dayLink, dayDisk, watchCost}
)

const sharingSuffix = ", sharing"

// realisticNode measures what a busy node costs its link, its disk and its memory.
func realisticNode(w *workload) error {
	cluster, err := newBusyCluster(w)
	if err != nil {
		return err
	}
	columns := slices.DeleteFunc(w.columns(), func(name string) bool { return name == apiServerName })
	for _, b := range w.builds {
		columns = slices.Insert(columns, slices.Index(columns, b.name)+1, b.name+sharingSuffix)
	}
	measured := results{}
	for i := range w.rounds {
		log.Printf("the node, round %d", i+1)
		if err := nodeRound(cluster, columns, measured); err != nil {
			return err
		}
	}
	measured.print("A realistic node", nodeRows, columns)
	return nil
}

func nodeRound(cluster *busyCluster, columns []string, measured results) error {
	subjects, err := startSubjects(cluster.workload, columns, "/api/v1/namespaces/"+nodeNamespace)
	defer closeAll(subjects)
	if err != nil {
		return err
	}
	var nodes []*node
	for _, s := range subjects {
		n := &node{subject: s, cluster: cluster}
		defer n.closeConnections()
		nodes = append(nodes, n)
	}
	ctx, hangUp := context.WithTimeout(context.Background(), 10*time.Minute+cluster.quiet)
	defer hangUp()
	for _, n := range nodes {
		if err := n.measureBoot(ctx, measured); err != nil {
			return err
		}
	}
	time.Sleep(bootSettles)
	for _, n := range nodes {
		measured.add(restingRSS, n.subject, n.megabytes("VmRSS"))
		measured.add(restingAnon, n.subject, n.megabytes("RssAnon"))
	}
	if err := measureChanges(ctx, nodes, measured); err != nil {
		return err
	}
	if cluster.quiet > 0 {
		measureQuietDay(nodes, cluster.quiet, measured)
	}
	return measureIdleWatches(ctx, nodes, measured)
}

// measureQuietDay scales a sample to a day. That should be long enough for each watch to be resumed a few times.
func measureQuietDay(nodes []*node, sample time.Duration, measured results) {
	before := usageOf(nodes)
	time.Sleep(sample)
	for i, n := range nodes {
		n.addUsage(measured, dayLink, dayDisk, 1000*float64(sample)/float64(day), before[i])
	}
}

// usage is the kilobytes that have crossed a subject's link in both directions, and gone to its disk.
type usage struct{ link, disk float64 }

func (s *subject) usage() usage {
	sent, received := s.link.Bytes()
	return usage{float64(sent+received) / 1000, s.megabytesWritten() * 1000}
}

func usageOf(nodes []*node) (all []usage) {
	for _, n := range nodes {
		all = append(all, n.usage())
	}
	return all
}

// measureBoot counts from the subject's own start, since yurthub makes its lists then.
func (n *node) measureBoot(ctx context.Context, measured results) error {
	n.awaitQuiet()
	err := n.boot(ctx)
	n.awaitQuiet()
	n.addUsage(measured, bootLink, bootDisk, 1, usage{})
	return err
}

func (n *node) addUsage(measured results, link, disk row, divisor float64, before usage) {
	now := n.usage()
	measured.add(link, n.subject, (now.link-before.link)/divisor)
	measured.add(disk, n.subject, (now.disk-before.disk)/divisor)
}

// measureChanges takes each change by itself, so that the median leaves out those that meet a round of bookmarks.
func measureChanges(ctx context.Context, nodes []*node, measured results) error {
	for range loneChanges {
		before := usageOf(nodes)
		if err := nodes[0].cluster.changeSlice(ctx); err != nil {
			return err
		}
		for _, n := range nodes {
			size, err := n.awaitChange(ctx)
			if err != nil {
				return err
			}
			measured.add(eventSize, n.subject, float64(size)/1000)
		}
		time.Sleep(time.Second)
		for i, n := range nodes {
			n.addUsage(measured, changeLink, changeDisk, 1, before[i])
		}
	}
	return nil
}

func measureIdleWatches(ctx context.Context, nodes []*node, measured results) error {
	var before []float64
	for _, n := range nodes {
		before = append(before, n.megabytes("RssAnon"))
		if err := n.openIdleWatches(ctx); err != nil {
			return err
		}
	}
	time.Sleep(restFor)
	for i, n := range nodes {
		measured.add(watchCost, n.subject, (n.megabytes("RssAnon")-before[i])*1000/idleWatches)
	}
	return nil
}
