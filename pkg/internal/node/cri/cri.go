// Package cri makes the few calls to the container runtime that check, install and the console need. It never
// creates a container, or removes an image or a container that runs.
//
// It speaks gRPC itself, because the gRPC library and the CRI's generated types would take memory in a daemon that
// almost never uses them. The field numbers are those of k8s.io/cri-api/pkg/apis/runtime/v1/api.proto.
package cri

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

var usualSockets = map[string]string{
	"containerd": "/run/containerd/containerd.sock",
	"cri-o":      "/run/crio/crio.sock",
	"docker":     "/run/cri-dockerd.sock",
}

// Endpoint returns the usual socket of the runtime that runs the pods, or "" if none has a container yet.
func Endpoint(pods []*corev1.Pod) string {
	for _, pod := range pods {
		for _, status := range pod.Status.ContainerStatuses {
			if runtime, _, ok := strings.Cut(status.ContainerID, "://"); ok && usualSockets[runtime] != "" {
				return usualSockets[runtime]
			}
		}
	}
	return ""
}

// Client calls one container runtime.
type Client struct{ transport *http.Transport }

// New takes a socket's path, with or without unix://. It connects at the first call.
func New(endpoint string) *Client {
	return &Client{newTransport(strings.TrimPrefix(endpoint, "unix://"))}
}

// Close ends the connection.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// ImageID returns "" if the runtime does not have the image.
func (c *Client) ImageID(ctx context.Context, image string) (string, error) {
	out, err := c.call(ctx, "ImageService/ImageStatus", message{}.with(1, message{}.with(1, []byte(image))))
	return string(out.get(1).get(1)), err
}

// SandboxImage returns the image of pod sandboxes, or "" if the runtime does not tell.
func (c *Client) SandboxImage(ctx context.Context) (string, error) {
	out, err := c.call(ctx, "RuntimeService/Status", message{}.withNumber(1, 1))
	var config struct {
		SandboxImage string `json:"sandboxImage"`
	}
	_ = json.Unmarshal(out.lookUp(2, "config"), &config) // Its format is up to the runtime, so it may not parse.
	return config.SandboxImage, err
}

// Container is one run of a container.
type Container struct{ ID string }

// The values of ContainerState.
const (
	running = 1
	exited  = 2
)

func podLabel(pod types.UID) message {
	return message{}.with(1, []byte("io.kubernetes.pod.uid")).with(2, []byte(pod))
}

// Containers returns a pod's running containers.
func (c *Client) Containers(ctx context.Context, pod types.UID) ([]Container, error) {
	return c.containers(ctx, pod, running)
}

func (c *Client) containers(ctx context.Context, pod types.UID, state uint64) ([]Container, error) {
	filter := message{}.with(2, message{}.withNumber(1, state)).with(4, podLabel(pod))
	out, err := c.call(ctx, "RuntimeService/ListContainers", message{}.with(1, filter))
	var containers []Container
	for _, container := range out.all(1) {
		containers = append(containers, Container{ID: string(container.get(1))})
	}
	return containers, err
}

// sandbox returns the ID of the pod's sandbox, or nil if none is ready.
func (c *Client) sandbox(ctx context.Context, pod types.UID) (message, error) {
	// An empty state is the one that means ready.
	filter := message{}.with(2, nil).with(3, podLabel(pod))
	out, err := c.call(ctx, "RuntimeService/ListPodSandbox", message{}.with(1, filter))
	return out.get(1).get(1), err
}

// Getenv returns a variable of a container's environment, or "" if it has none or the runtime does not tell.
func (c *Client) Getenv(ctx context.Context, container, name string) (value string, err error) {
	out, err := c.call(ctx, "RuntimeService/ContainerStatus", message{}.with(1, []byte(container)).withNumber(2, 1))
	var info struct {
		RuntimeSpec struct {
			Process struct {
				Env []string `json:"env"`
			} `json:"process"`
		} `json:"runtimeSpec"`
	}
	_ = json.Unmarshal(out.lookUp(2, "info"), &info) // containerd and CRI-O use this format; others may not.
	for _, variable := range info.RuntimeSpec.Process.Env {
		if text, ok := strings.CutPrefix(variable, name+"="); ok {
			value = text
		}
	}
	return value, err
}

// StopContainers stops a pod's containers, and kubelet starts them again. It returns those that were running.
func (c *Client) StopContainers(ctx context.Context, pod *corev1.Pod) ([]Container, error) {
	containers, err := c.Containers(ctx, RuntimeUID(pod))
	if err != nil {
		return nil, err
	}
	grace := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	var group errgroup.Group
	for _, container := range containers {
		group.Go(func() error {
			stop := message{}.with(1, []byte(container.ID)).withNumber(2, uint64(grace))
			_, err := c.call(ctx, "RuntimeService/StopContainer", stop)
			return err
		})
	}
	return containers, group.Wait()
}

// StopSandbox has kubelet start the pod from the beginning, with its init containers.
func (c *Client) StopSandbox(ctx context.Context, pod types.UID) error {
	sandbox, err := c.sandbox(ctx, pod)
	if err == nil && sandbox != nil {
		_, err = c.call(ctx, "RuntimeService/StopPodSandbox", message{}.with(1, sandbox))
	}
	return err
}

// RemoveExited removes the runs of a pod's containers that have ended.
func (c *Client) RemoveExited(ctx context.Context, pod types.UID) error {
	runs, err := c.containers(ctx, pod, exited)
	for _, run := range runs {
		if err == nil {
			_, err = c.call(ctx, "RuntimeService/RemoveContainer", message{}.with(1, []byte(run.ID)))
		}
	}
	return err
}

// RuntimeUID returns the UID that the runtime knows the pod by. A static pod's is not that of its mirror pod.
func RuntimeUID(pod *corev1.Pod) types.UID {
	return cmp.Or(types.UID(pod.Annotations[corev1.MirrorPodAnnotationKey]), pod.UID)
}
