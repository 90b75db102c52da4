package env

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

// Etcd is a one-member etcd.
type Etcd struct {
	*Process
	dir          string
	client, peer *Port
}

// URL returns where clients reach etcd.
func (e *Etcd) URL() string { return "http://" + e.client.Addr() }

func (e *Etcd) dataDir() string { return filepath.Join(e.dir, "etcd") }

func (e *Etcd) peerFlags() []string {
	peerURL := "http://" + e.peer.Addr()
	return []string{"--data-dir", e.dataDir(), "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default=" + peerURL}
}

// Start starts etcd, or starts it again after Kill, and waits until it is healthy.
func (e *Etcd) Start() error {
	path, err := Asset("etcd")
	if err != nil {
		return err
	}
	args := append(e.peerFlags(), "--listen-client-urls", e.URL(), "--advertise-client-urls", e.URL(),
		"--listen-peer-urls", "http://"+e.peer.Addr(), "--unsafe-no-fsync", "--log-level", "warn",
		// Older API servers learn only from these notices that a watch cache is fresh.
		"--watch-progress-notify-interval", "1s")
	if e.Process, err = startProcess(Command(context.Background(), path, args...), filepath.Join(e.dir, "etcd.log")); err != nil {
		return err
	}
	return e.awaitReady(answers(plainTransport, e.URL()+"/health"))
}

// Backup copies etcd's database to a file. It stops etcd for the moment that this takes.
func (e *Etcd) Backup(file string) error {
	// etcd ends a clean shutdown by raising the signal again, which Stop takes for a failure.
	_ = e.Stop()
	data, err := os.ReadFile(filepath.Join(e.dataDir(), "member", "snap", "db"))
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(file, data, 0o600), e.Start())
}

// Restore restarts etcd from a backup, so that resourceVersions go back.
// API servers must be restarted too, as after any restore.
func (e *Etcd) Restore(file string) error {
	path, err := Asset("etcdutl")
	if err != nil {
		return err
	}
	e.Kill()
	if err := os.RemoveAll(e.dataDir()); err != nil {
		return err
	}
	args := append([]string{"snapshot", "restore", file, "--skip-hash-check"}, e.peerFlags()...)
	if _, err := output(Command(context.Background(), path, args...)); err != nil {
		return err
	}
	return e.Start()
}
