// Command bench measures Holdfast beside a bare reverse proxy, the API server
// itself and, given its binary, yurthub. docs/performance.md gives the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

type options struct {
	holdfast, floor, yurthub string
	objects, updates, rounds int
	idle, quiet              time.Duration
	encodings, suites        string
	// builds are the binaries of Holdfast that are measured, each in a column of its own.
	builds []build
}

type build struct{ name, path string }

var mediaTypes = map[string]string{"protobuf": "application/vnd.kubernetes.protobuf", "json": "application/json"}

const listsSuite, nodeSuite, oneObjectSuite, siteSuite = "lists", "node", "one-object", "site"

var suites = map[string]func(*workload) error{listsSuite: lists, nodeSuite: realisticNode, oneObjectSuite: oneObject, siteSuite: fullSite}

const isolatedVariable = "HOLDFAST_BENCH_ISOLATED"

func main() {
	log.SetFlags(0)
	var o options
	flag.StringVar(&o.holdfast, "holdfast", "bin/holdfast", "the binary to measure")
	flag.Func("compare", "NAME=PATH of another build of Holdfast, to measure it too; repeatable", func(value string) error {
		name, path, found := strings.Cut(value, "=")
		if !found {
			return errors.New("write it as NAME=PATH")
		}
		o.builds = append(o.builds, build{name, path})
		return nil
	})
	flag.StringVar(&o.floor, "floor", "bin/floor", "the binary of test/bench/floor")
	flag.StringVar(&o.yurthub, "yurthub", "", "the binary of yurthub, to measure it too; needs root")
	flag.IntVar(&o.objects, "objects", 10_000, "ConfigMaps of 2 KB in the list, and EndpointSlices around the one object")
	flag.IntVar(&o.updates, "updates", 2_000, "updates on the watch")
	flag.IntVar(&o.rounds, "rounds", 3, "rounds, of which the median is shown")
	flag.StringVar(&o.encodings, "encodings", "protobuf,json", "the encodings on the wire")
	flag.StringVar(&o.suites, "suites", listsSuite+","+nodeSuite+","+oneObjectSuite+","+siteSuite, "what to measure")
	flag.DurationVar(&o.idle, "idle", 0, "measure only Holdfast's own traffic, for this long")
	flag.DurationVar(&o.quiet, "quiet", 0, "leave the realistic node alone for this long, to measure a day with no change")
	flag.Parse()
	o.builds = slices.Insert(o.builds, 0, build{holdfastName, o.holdfast})
	run := benchmark
	if o.yurthub != "" && os.Getenv(isolatedVariable) == "" {
		run = isolate
	}
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

// columns names the subjects, with the floor first.
func (o options) columns() []string {
	names := []string{floorName}
	for _, b := range o.builds {
		names = append(names, b.name)
	}
	if o.yurthub != "" {
		names = append(names, yurthubName)
	}
	return append(names, apiServerName)
}

// isolate runs the benchmark again with only loopback and a scratch /var/lib, where yurthub has a fixed path.
func isolate(options) error {
	scratch, err := os.MkdirTemp("", "holdfast-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	const script = `ip link set lo up && mount --bind "$0" /var/lib && exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--net", "--mount", "--propagation", "private", "sh", "-c", script, scratch}, os.Args...)...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedVariable+"=1"), os.Stdout, os.Stderr
	return cmd.Run()
}

func benchmark(o options) error {
	if o.idle > 0 {
		return onNewCluster(o, idleTraffic)
	}
	fmt.Printf("%d objects, %d updates, median of %d; %d cores, %s\n", o.objects, o.updates, o.rounds, runtime.NumCPU(), runtime.Version())
	for name := range strings.SplitSeq(o.suites, ",") {
		if suites[name] == nil {
			return fmt.Errorf("-suites: %q is not %s, %s, %s or %s", name, listsSuite, nodeSuite, oneObjectSuite, siteSuite)
		}
		if err := onNewCluster(o, suites[name]); err != nil {
			return err
		}
	}
	return nil
}

func onNewCluster(o options, measure func(*workload) error) (err error) {
	cluster, err := env.StartCluster()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, cluster.Close()) }()
	w, err := newWorkload(cluster, o)
	if err != nil {
		return err
	}
	return measure(w)
}

func lists(w *workload) error {
	if err := w.createConfigMaps(); err != nil {
		return err
	}
	for encoding := range strings.SplitSeq(w.encodings, ",") {
		if w.accept = mediaTypes[encoding]; w.accept == "" {
			return fmt.Errorf("-encodings: %q is neither protobuf nor json", encoding)
		}
		measured := results{}
		for i := range w.rounds {
			log.Printf("%s, round %d", encoding, i+1)
			if err := runRound(w, measured); err != nil {
				return err
			}
		}
		measured.print(encoding, rows, w.columns())
	}
	return nil
}
