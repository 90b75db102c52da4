//go:build linux

package machine

import (
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

const restartDelay = time.Second

// PIDFile names the file that holds a supervised service's process ID.
func PIDFile(service string) string { return filepath.Join(runDir, service+".pid") }

// supervisor is the least PID 1 that will do: it restarts services and reaps orphans.
type supervisor struct {
	mu      sync.Mutex
	running map[int]chan syscall.WaitStatus
}

func supervise(services []Service) error {
	s := supervisor{running: map[int]chan syscall.WaitStatus{}}
	exited := make(chan os.Signal, 1)
	signal.Notify(exited, syscall.SIGCHLD)
	for _, service := range services {
		go func() {
			for {
				if err := s.run(service); err != nil {
					log.Fatalf("%s: %v", service.Name, err)
				}
				time.Sleep(restartDelay)
			}
		}()
	}
	for range exited {
		s.reap()
	}
	return errors.New("no more signals")
}

func (s *supervisor) reap() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return
		}
		if waiter, ok := s.running[pid]; ok {
			waiter <- status
			delete(s.running, pid)
		}
	}
}

// run runs a service once and records its exit.
func (s *supervisor) run(service Service) error {
	for _, file := range service.Needs {
		for !exists(file) {
			pause(nil)
		}
	}
	exit, err := s.start(service)
	if err != nil {
		return err
	}
	status := <-exit
	exits, err := openLog(filepath.Join(LogDir, service.Name+".exits"))
	if err != nil {
		return err
	}
	defer exits.Close()
	_, err = fmt.Fprintf(exits, "%s status %d signal %d\n", time.Now().Format(time.TimeOnly), status.ExitStatus(), status.Signal())
	return err
}

func (s *supervisor) start(service Service) (<-chan syscall.WaitStatus, error) {
	output, err := openLog(filepath.Join(LogDir, service.Name+".log"))
	if err != nil {
		return nil, err
	}
	defer output.Close()
	cmd := exec.Command(service.Command[0], service.Command[1:]...)
	cmd.Stdout, cmd.Stderr = output, output

	// Held across the fork, so that reap cannot see the child before it is known.
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	defer cmd.Process.Release() //nolint:errcheck // reap does the waiting; this only drops the handle.
	exit := make(chan syscall.WaitStatus, 1)
	s.running[cmd.Process.Pid] = exit
	return exit, os.WriteFile(PIDFile(service.Name), []byte(strconv.Itoa(cmd.Process.Pid)), 0o644)
}

// pause waits for one polling interval. It reports false if stop closed first.
func pause(stop <-chan struct{}) bool {
	select {
	case <-stop:
		return false
	case <-time.After(50 * time.Millisecond):
		return true
	}
}
