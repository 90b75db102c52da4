// Command demo shows Holdfast answering kubectl through an outage and a restart.
// It runs a real etcd and kube-apiserver on loopback, and needs no root.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

type demo struct {
	ctx      context.Context
	dir      string
	cluster  *env.Cluster
	link     *env.Link
	holdfast *env.Holdfast
}

// The kubeconfigs: straight to the API server, over the link, and through Holdfast.
const cloud, node, local = "cloud.conf", "node.conf", "local.conf"

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	dir, err := os.MkdirTemp("", "holdfast-demo-")
	if err != nil {
		return err
	}
	d := &demo{ctx: ctx, dir: dir}
	return errors.Join(d.play(), d.cleanUp())
}

func (d *demo) play() error {
	for _, step := range []struct {
		say string
		do  func() error
	}{
		{"Start etcd and kube-apiserver on loopback (the first run fetches and builds them).", d.startCluster},
		{"Build Holdfast and start it in front of the API server.", d.startHoldfast},
		{"In the cloud, create a ConfigMap.", d.works(cloud, "create configmap line-speed --from-literal=rpm=1200")},
		{"On the node, read through Holdfast. It relays the answer and records it.", d.works(local, "get configmaps")},
		{"Cut the link. The API server is now out of the node's reach.", d.cutLink},
		{"Restart Holdfast, as a reboot would.", func() error { return d.holdfast.Restart() }},
		{"Read again. The answer comes from disk.", d.works(local, "get configmaps")},
		{"What was never stored is an error, not an empty list.", d.fails(local, "get secrets")},
		{"A write is refused, not faked.", d.fails(local, "delete configmap line-speed")},
		{"Meanwhile the cloud moves on.", d.works(cloud, "create configmap night-shift --from-literal=start=22:00")},
		{"Restore the link, and wait for Holdfast to notice.", d.restoreLink},
		{"Reads are live again.", d.works(local, "get configmaps")},
	} {
		if err := d.ctx.Err(); err != nil {
			return err
		}
		fmt.Printf("\n== %s\n", step.say)
		if err := step.do(); err != nil {
			return err
		}
	}
	return nil
}

func (d *demo) path(name string) string { return filepath.Join(d.dir, name) }

func (d *demo) startCluster() (err error) {
	if d.cluster, err = env.StartCluster(); err != nil {
		return err
	}
	if d.link, err = env.NewLink(d.cluster.APIServer); err != nil {
		return err
	}
	return errors.Join(d.cluster.WriteKubeconfig(d.path(cloud), d.cluster.Admin), d.link.WriteKubeconfig(d.path(node), d.cluster.Admin))
}

func (d *demo) startHoldfast() error {
	binary, err := env.Binary()
	if err != nil {
		return err
	}
	if d.holdfast, err = env.NewHoldfast(d.dir, "--kubeconfig", d.path(node)); err != nil {
		return err
	}
	fmt.Println("$ holdfast serve --kubeconfig", node)
	if err := d.holdfast.Start(); err != nil {
		return err
	}
	fmt.Println("$ holdfast kubeconfig --from", node, ">", local)
	cmd := env.Command(d.ctx, binary, "kubeconfig", "--from", d.path(node), "--state-dir", d.holdfast.StateDir, "--listen", d.holdfast.Addr())
	cmd.Stderr = os.Stderr
	kubeconfig, err := cmd.Output()
	if err != nil {
		return err
	}
	return os.WriteFile(d.path(local), kubeconfig, 0o600)
}

func (d *demo) cutLink() error {
	d.link.Refuse()
	return d.fails(node, "get --raw /version")()
}

func (d *demo) restoreLink() error {
	if err := d.link.Restore(); err != nil {
		return err
	}
	return env.Poll(30*time.Second, func() error {
		status, err := d.holdfast.Status()
		if err == nil && !status.Online {
			err = errors.New("still offline: " + status.Reason)
		}
		return err
	})
}

func (d *demo) works(kubeconfig, args string) func() error {
	return func() error {
		fmt.Println("$ kubectl --kubeconfig", kubeconfig, args)
		cmd, err := env.Kubectl(d.ctx, d.dir, d.path(kubeconfig), strings.Fields(args)...)
		if err != nil {
			return err
		}
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stdout
		return cmd.Run()
	}
}

func (d *demo) fails(kubeconfig, args string) func() error {
	return func() error {
		if d.works(kubeconfig, args)() == nil {
			return fmt.Errorf("kubectl %s should have failed", args)
		}
		return nil
	}
}

func (d *demo) cleanUp() error {
	fmt.Println("\n== Stop everything and remove its files.")
	var errs []error
	if d.holdfast != nil {
		errs = append(errs, d.holdfast.Close())
	}
	if d.link != nil {
		d.link.Close()
	}
	if d.cluster != nil {
		errs = append(errs, d.cluster.Close())
	}
	return errors.Join(append(errs, os.RemoveAll(d.dir))...)
}
