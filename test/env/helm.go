package env

import (
	"context"
	"os/exec"
	"path/filepath"
	"sync"
)

var helm = sync.OnceValues(func() (string, error) {
	dir, err := root()
	if err != nil {
		return "", err
	}
	return output(exec.CommandContext(context.Background(), filepath.Join(dir, "test", "assets.sh"), "--tool", "helm"))
})

// HelmProgram returns the path of helm, fetching it if need be. HELM names another one.
func HelmProgram() (string, error) { return helm() }
