// Package env runs a real etcd, kube-apiserver and Holdfast on loopback, with a
// link between them that can be cut. It serves the tests, the demo and benchmarks.
package env

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

var (
	root = sync.OnceValues(func() (string, error) {
		goMod, err := output(exec.CommandContext(context.Background(), "go", "env", "GOMOD"))
		if err == nil && filepath.Base(goMod) != "go.mod" {
			err = errors.New("the working directory is outside the Holdfast source tree")
		}
		return filepath.Dir(goMod), err
	})
	assets = sync.OnceValues(func() (string, error) {
		dir, err := root()
		if err != nil {
			return "", err
		}
		return output(exec.CommandContext(context.Background(), filepath.Join(dir, "test", "assets.sh"), os.Getenv("HOLDFAST_KUBERNETES")))
	})
	binary = sync.OnceValues(build)
)

// Asset returns the path of kube-apiserver, kubectl, etcd or etcdutl, fetching
// them if need be. HOLDFAST_KUBERNETES picks the Kubernetes version.
func Asset(name string) (string, error) {
	dir, err := assets()
	return filepath.Join(dir, name), err
}

// Binary builds Holdfast once, with the race detector if the caller has it, and
// returns its path. HOLDFAST_BINARY names a ready one instead.
func Binary() (string, error) { return binary() }

func build() (string, error) {
	if path := os.Getenv("HOLDFAST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	dir, err := root()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, "bin", "test", "holdfast")
	if raceEnabled {
		path += "-race"
	}
	_, err = output(exec.CommandContext(context.Background(), "go", "-C", dir, "build",
		fmt.Sprintf("-race=%t", raceEnabled), "-buildvcs=false", "-o", path, "./cmd/holdfast"))
	return path, err
}

func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), nil
}
