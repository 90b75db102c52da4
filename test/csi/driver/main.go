//go:build linux

// Command driver is the node plugin of a small CSI driver for the real-node tests. Each volume is a folder on the
// node. The driver reports a topology, which makes kubelet patch its Node at every registration.
package main

import (
	"context"
	"errors"
	"flag"
	"io/fs"
	"log"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
)

type driver struct {
	csi.UnimplementedIdentityServer
	csi.UnimplementedNodeServer
	name, node, volumes string
}

func main() {
	d := &driver{}
	socket := flag.String("socket", "/csi/csi.sock", "the socket to serve on")
	flag.StringVar(&d.name, "name", "", "the driver's name")
	flag.StringVar(&d.node, "node", "", "the node's name")
	flag.StringVar(&d.volumes, "volumes", "/volumes", "the folder that holds a folder for each volume")
	flag.Parse()

	// A power cut leaves the socket behind.
	if err := os.Remove(*socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		log.Fatal(err)
	}
	listener, err := net.Listen("unix", *socket)
	if err != nil {
		log.Fatal(err)
	}
	server := grpc.NewServer()
	csi.RegisterIdentityServer(server, d)
	csi.RegisterNodeServer(server, d)
	log.Fatal(server.Serve(listener))
}

func (d *driver) GetPluginInfo(context.Context, *csi.GetPluginInfoRequest) (*csi.GetPluginInfoResponse, error) {
	return &csi.GetPluginInfoResponse{Name: d.name, VendorVersion: "1"}, nil
}

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	topology := &csi.Topology{Segments: map[string]string{d.name + "/node": d.node}}
	return &csi.NodeGetInfoResponse{NodeId: d.node, AccessibleTopology: topology}, nil
}

func (*driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	return &csi.NodeGetCapabilitiesResponse{}, nil
}

func (d *driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	source, target := filepath.Join(d.volumes, r.GetVolumeId()), r.GetTargetPath()
	if err := os.MkdirAll(target, 0o755); err != nil {
		return nil, err
	}
	// kubelet publishes each volume again when it restarts.
	if isMounted(source, target) {
		return &csi.NodePublishVolumeResponse{}, nil
	}
	return &csi.NodePublishVolumeResponse{}, syscall.Mount(source, target, "", syscall.MS_BIND, "")
}

func isMounted(source, target string) bool {
	from, fromErr := os.Stat(source)
	to, toErr := os.Stat(target)
	return fromErr == nil && toErr == nil && os.SameFile(from, to)
}

func (*driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	// After a reboot nothing is mounted there. If something still is, Remove fails.
	_ = syscall.Unmount(r.GetTargetPath(), 0)
	if err := os.Remove(r.GetTargetPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &csi.NodeUnpublishVolumeResponse{}, nil
}
