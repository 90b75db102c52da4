//go:build linux

// Package image assembles container images from the host's files, so that the
// rig needs no registry.
package image

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"slices"
	"strings"
)

// Image describes an image of one layer.
type Image struct {
	// Name is the reference that pods use, such as localhost/coredns:1.
	Name       string
	Entrypoint []string
	// Files maps a path in the image to the host file to copy there.
	Files map[string]string
	// Links maps a path in the image to the target of a symbolic link.
	Links map[string]string
}

// Static is an image that runs one statically linked program.
func Static(name, program string) Image {
	return Image{Name: name, Entrypoint: []string{"/program"}, Files: map[string]string{"/program": program}}
}

// Blobs returns the image's configuration and its layer.
func (i Image) Blobs() (config, layer []byte, err error) {
	files := map[string][]byte{}
	for path, source := range i.Files {
		content, err := os.ReadFile(source)
		if err != nil {
			return nil, nil, fmt.Errorf("image %s: %w", i.Name, err)
		}
		files[path] = content
	}
	layer, layerErr := pack(files, i.Links)
	config, configErr := json.Marshal(map[string]any{
		"os": "linux", "architecture": runtime.GOARCH,
		"config": map[string][]string{"Entrypoint": i.Entrypoint, "Env": {"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/bin"}},
		"rootfs": map[string]any{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	})
	return config, layer, errors.Join(layerErr, configErr)
}

// Archive returns the image in the format of `docker save`.
func (i Image) Archive() ([]byte, error) {
	config, layer, blobsErr := i.Blobs()
	manifest, manifestErr := json.Marshal([]map[string]any{{"Config": "config.json", "RepoTags": []string{i.Name}, "Layers": []string{"layer.tar"}}})
	if err := errors.Join(blobsErr, manifestErr); err != nil {
		return nil, fmt.Errorf("image %s: %w", i.Name, err)
	}
	return pack(map[string][]byte{"manifest.json": manifest, "config.json": config, "layer.tar": layer}, nil)
}

func pack(files map[string][]byte, links map[string]string) ([]byte, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		if err := w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Mode: 0o755, Size: int64(len(files[path]))}); err != nil {
			return nil, err
		}
		if _, err := w.Write(files[path]); err != nil {
			return nil, err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(links)) {
		if err := w.WriteHeader(&tar.Header{Name: strings.TrimPrefix(path, "/"), Typeflag: tar.TypeSymlink, Linkname: links[path]}); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return archive.Bytes(), err
}
