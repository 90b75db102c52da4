// Command print writes the version that it was linked with.
package main

import (
	"os"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/version"
)

func main() { os.Stdout.WriteString(version.String()) }
