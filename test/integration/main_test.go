// Package integration tests the holdfast binary from outside, with a real
// kube-apiserver as the oracle. Tests run in parallel unless they say why not.
package integration

import (
	"flag"
	"log"
	"testing"

	"k8s.io/klog/v2"

	"github.com/holdfast-edge/holdfast/test/env"
)

// shared serves every test that does not need a cluster of its own.
var shared *env.Cluster

func TestMain(m *testing.M) {
	// The tests mostly wait, so the number of cores is too low a default.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	flag.Parse()
	// client-go logs every failure that the tests cause on purpose.
	klog.SetLogger(klog.Logger{})
	_, err := env.Binary()
	if err == nil {
		shared, err = env.StartCluster()
	}
	if err != nil {
		log.Fatal(err)
	}
	m.Run()
	if err := shared.Close(); err != nil {
		log.Fatal(err)
	}
}
