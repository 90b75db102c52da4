//go:build linux

package machine

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"
	"syscall"
)

const (
	runDir     = "/run/rig"
	bootedFile = runDir + "/booted"
)

// Keep main on the first thread: it alone holds the parent-death signal, which
// has to survive an exec of systemd, and Dial must never move it to a machine's network.
func init() { runtime.LockOSThread() }

// Init never returns if PowerOn started this process as a machine's PID 1, and
// does nothing otherwise. A program that uses PowerOn calls it first.
func Init() {
	if os.Args[0] == initName && os.Getpid() == 1 {
		log.Fatal(boot())
	}
}

func boot() error {
	var spec Spec
	if err := json.NewDecoder(os.Stdin).Decode(&spec); err != nil {
		return fmt.Errorf("read the spec: %w", err)
	}
	if err := syscall.Sethostname([]byte(spec.Hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	if err := mountAll(spec); err != nil {
		return err
	}
	if err := os.WriteFile(bootedFile, nil, 0o644); err != nil {
		return err
	}
	if spec.Systemd {
		return execSystemd(spec)
	}
	return supervise(spec.Services)
}
