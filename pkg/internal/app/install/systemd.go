package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/godbus/dbus/v5"
)

// units is the node's service manager. Tests replace it.
type units interface {
	describe(ctx context.Context, unit string) (service, error)
	reload(ctx context.Context) error
	// restart returns once the unit is active, and stop once it is not.
	restart(ctx context.Context, unit string) error
	stop(ctx context.Context, unit string) error
}

// service describes a unit. One that does not exist has no command.
type service struct {
	active               bool
	command, environment []string
}

// systemd talks to PID 1 on its private socket. So it works from a pod that has only that socket mounted, with no
// systemctl and no D-Bus daemon.
type systemd struct{}

const (
	systemdSocket = "/run/systemd/private"
	systemdName   = "org.freedesktop.systemd1"
	managerPath   = "/org/freedesktop/systemd1"
)

type bus struct{ *dbus.Conn }

func withBus(ctx context.Context, use func(bus) error) error {
	conn, err := dbus.Dial("unix:path="+systemdSocket, dbus.WithContext(ctx))
	if err == nil {
		defer conn.Close()
		err = conn.Auth([]dbus.Auth{dbus.AuthExternal(strconv.Itoa(os.Getuid()))})
	}
	if err == nil {
		// If the first call arrives together with the end of the handshake, systemd may leave it unread until more bytes
		// follow. So ping until it answers.
		err = poll(ctx, func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
			defer cancel()
			return conn.Object(systemdName, managerPath).CallWithContext(ctx, "org.freedesktop.DBus.Peer.Ping", 0).Err
		})
	}
	if err != nil {
		return fmt.Errorf("cannot reach systemd: %w; this needs root on a node that runs it", err)
	}
	return use(bus{conn})
}

func (b bus) manage(ctx context.Context, method string, args ...any) *dbus.Call {
	return b.Object(systemdName, managerPath).CallWithContext(ctx, systemdName+".Manager."+method, 0, args...)
}

// property reads one property of a unit. kind names the D-Bus interface that has it: Unit or Service.
func (b bus) property(ctx context.Context, unit, kind, name string, into any) error {
	var path dbus.ObjectPath
	if err := b.manage(ctx, "LoadUnit", unit).Store(&path); err != nil {
		return err
	}
	const get = "org.freedesktop.DBus.Properties.Get"
	return b.Object(systemdName, path).CallWithContext(ctx, get, 0, systemdName+"."+kind, name).Store(into)
}

// runJob starts a job, such as RestartUnit, waits until the unit has none left, and returns the unit's ActiveState.
func (b bus) runJob(ctx context.Context, method, unit string) (state string, err error) {
	if err := b.manage(ctx, method, unit, "replace").Err; err != nil {
		return "", err
	}
	err = poll(ctx, func(ctx context.Context) error {
		var job struct {
			ID   uint32
			Path dbus.ObjectPath
		}
		if err := b.property(ctx, unit, "Unit", "Job", &job); err != nil {
			return err
		}
		if job.ID != 0 {
			return fmt.Errorf("systemd has not finished; see journalctl -u %s", unit)
		}
		return b.property(ctx, unit, "Unit", "ActiveState", &state)
	})
	return state, err
}

func (systemd) describe(ctx context.Context, unit string) (s service, err error) {
	var state string
	var commands [][]any
	err = withBus(ctx, func(b bus) error {
		return errors.Join(
			b.property(ctx, unit, "Unit", "ActiveState", &state),
			b.property(ctx, unit, "Service", "Environment", &s.environment),
			b.property(ctx, unit, "Service", "ExecStart", &commands))
	})
	// Each entry of ExecStart is a tuple: the path of the program, its arguments, and then facts about its last run.
	if len(commands) > 0 && len(commands[0]) > 1 {
		s.command, _ = commands[0][1].([]string)
	}
	s.active = state == "active"
	return s, err
}

func (systemd) reload(ctx context.Context) error {
	return withBus(ctx, func(b bus) error { return b.manage(ctx, "Reload").Err })
}

func (systemd) restart(ctx context.Context, unit string) error {
	return withBus(ctx, func(b bus) error {
		state, err := b.runJob(ctx, "RestartUnit", unit)
		if err == nil && state != "active" {
			return fmt.Errorf("it did not start; see journalctl -u %s", unit)
		}
		return err
	})
}

func (systemd) stop(ctx context.Context, unit string) error {
	return withBus(ctx, func(b bus) error {
		_, err := b.runJob(ctx, "StopUnit", unit)
		if refusal, ok := errors.AsType[dbus.Error](err); ok && refusal.Name == systemdName+".NoSuchUnit" {
			return nil
		}
		return err
	})
}
