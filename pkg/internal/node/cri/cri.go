// Package cri makes the few calls to the container runtime that check and install need. It never creates or removes a
// container or an image.
//
// It speaks gRPC itself, because the gRPC library and the CRI's generated types would take memory in a daemon that
// almost never uses them. The field numbers are those of k8s.io/cri-api/pkg/apis/runtime/v1/api.proto.
package cri

import (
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

// Container is a running container.
type Container struct{ ID, Sandbox string }

// Containers returns a pod's running containers.
func (c *Client) Containers(ctx context.Context, pod types.UID) ([]Container, error) {
	const running = 1
	label := message{}.with(1, []byte("io.kubernetes.pod.uid")).with(2, []byte(pod))
	filter := message{}.with(2, message{}.withNumber(1, running)).with(4, label)
	out, err := c.call(ctx, "RuntimeService/ListContainers", message{}.with(1, filter))
	var containers []Container
	for _, container := range out.all(1) {
		containers = append(containers, Container{ID: string(container.get(1)), Sandbox: string(container.get(2))})
	}
	return containers, err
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

// Restart stops a pod's containers, and kubelet starts them again. If the pod has init containers it also stops the
// sandbox, since they run again only in a new one.
func (c *Client) Restart(ctx context.Context, pod *corev1.Pod) error {
	containers, err := c.Containers(ctx, pod.UID)
	if err != nil || len(containers) == 0 {
		return err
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
	err = group.Wait()
	if err != nil || len(pod.Spec.InitContainers) == 0 {
		return err
	}
	_, err = c.call(ctx, "RuntimeService/StopPodSandbox", message{}.with(1, []byte(containers[0].Sandbox)))
	return err
}
