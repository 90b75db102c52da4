package install

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

// file is a text file, or a symbolic link if Link is set. The order of its fields is part of setup.digest.
type file struct {
	Path    string      `json:"path"`
	Content string      `json:"content,omitempty"`
	Mode    fs.FileMode `json:"mode,omitempty"`
	Link    string      `json:"link,omitempty"`
}

func (f file) isUpToDate() bool {
	if f.Link != "" {
		target, _ := os.Readlink(f.Path)
		return target == f.Link
	}
	content, err := os.ReadFile(f.Path)
	return err == nil && string(content) == f.Content
}

func (f file) write() error {
	if f.Link == "" {
		return writeFile(f.Path, []byte(f.Content), f.Mode)
	}
	dir := filepath.Dir(f.Path)
	temp := filepath.Join(dir, "."+filepath.Base(f.Path)+".new")
	if err := errors.Join(atomicfile.MkdirAll(dir, 0o755), os.RemoveAll(temp)); err != nil {
		return err
	}
	if err := os.Symlink(f.Link, temp); err != nil {
		return err
	}
	return atomicfile.Rename(temp, f.Path)
}

func (f file) remove() error {
	if err := os.Remove(f.Path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	dir := filepath.Dir(f.Path)
	if filepath.Ext(dir) == ".d" {
		// Remove a drop-in folder with its last file. Rmdir fails if the folder is not empty.
		if err := syscall.Rmdir(dir); err == nil {
			dir = filepath.Dir(dir)
		}
	}
	return atomicfile.SyncDir(dir)
}

func writeFile(path string, content []byte, mode fs.FileMode) error {
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, content, mode)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func digestOfFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return fmt.Sprintf("%.8x", sum.Sum(nil)), err
}
