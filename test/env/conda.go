package env

import (
	"context"
	"os/exec"
	"path/filepath"
	"sync"
)

// fetching keeps parallel tests from installing one package over each other.
var fetching sync.Mutex

// CondaProgram returns the path of a program in a conda-forge package, given as NAME=VERSION, fetching it if need be.
func CondaProgram(pinnedPackage, program string) (string, error) {
	dir, err := root()
	if err != nil {
		return "", err
	}
	fetching.Lock()
	defer fetching.Unlock()
	return output(exec.CommandContext(context.Background(), filepath.Join(dir, "test", "conda.sh"), pinnedPackage, program))
}
