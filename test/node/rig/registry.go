//go:build linux

package rig

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/node/rig/image"
)

// RegistryName is how pods name the registry of ServeImage. It is never looked up: containerd has its address.
const RegistryName = "registry.invalid"

func (c *Cluster) registryAddress() string { return net.JoinHostPort(c.IP, "5000") }

// ServeImage runs a registry beside the control plane, so that a cut takes it away too. It gives the one image under any
// name, to a client with that user and password.
func (c *Cluster) ServeImage(t testing.TB, img image.Image, user, password string) {
	t.Helper()
	config, layer, err := img.Blobs()
	Must(t, err)
	digest := func(blob []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(blob)) }
	const manifestType = "application/vnd.oci.image.manifest.v1+json"
	manifest := fmt.Appendf(nil, `{"schemaVersion":2,"mediaType":%q,
		"config":{"mediaType":"application/vnd.oci.image.config.v1+json","digest":%q,"size":%d},
		"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar","digest":%q,"size":%d}]}`,
		manifestType, digest(config), len(config), digest(layer), len(layer))
	blobs := map[string][]byte{digest(config): config, digest(layer): layer}

	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name, secret, _ := r.BasicAuth(); name != user || secret != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="rig"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		body := blobs[path.Base(r.URL.Path)]
		if strings.Contains(r.URL.Path, "/manifests/") {
			body = manifest
			w.Header().Set("Content-Type", manifestType)
		}
		w.Header().Set("Docker-Content-Digest", digest(body))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	})}
	listener, err := c.machine.Listen(t.Context(), c.registryAddress())
	Must(t, err)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}
