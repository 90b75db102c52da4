package cri

import (
	"context"
	"errors"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/types"
)

// IDOf returns the runtime's ID of a container, given the containerID of its status.
func IDOf(containerID string) string {
	_, id, _ := strings.Cut(containerID, "://")
	return id
}

// LogPath returns the file to which the runtime writes a container's log.
func (c *Client) LogPath(ctx context.Context, container string) (string, error) {
	out, err := c.call(ctx, "RuntimeService/ContainerStatus", message{}.with(1, []byte(container)))
	return string(out.get(1).get(15)), err
}

// ExecOptions say what to run, and which streams it has.
type ExecOptions struct {
	Command                    []string
	TTY, Stdin, Stdout, Stderr bool
}

// Exec returns the URL at which the runtime runs the command.
func (c *Client) Exec(ctx context.Context, container string, o ExecOptions) (string, error) {
	in := message{}.with(1, []byte(container))
	for _, argument := range o.Command {
		in = in.with(2, []byte(argument))
	}
	// A terminal has one stream for both kinds of output, and the runtime refuses a second.
	for i, on := range []bool{o.TTY, o.Stdin, o.Stdout, o.Stderr && !o.TTY} {
		in = in.withNumber(protowire.Number(3+i), protowire.EncodeBool(on))
	}
	out, err := c.call(ctx, "RuntimeService/Exec", in)
	return string(out.get(1)), err
}

// PortForward returns the URL at which the runtime forwards connections into a pod.
func (c *Client) PortForward(ctx context.Context, pod types.UID) (string, error) {
	sandbox, err := c.sandbox(ctx, pod)
	if err != nil {
		return "", err
	} else if sandbox == nil {
		return "", errors.New("the pod has no sandbox that is running")
	}
	out, err := c.call(ctx, "RuntimeService/PortForward", message{}.with(1, sandbox))
	return string(out.get(1)), err
}
