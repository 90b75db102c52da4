// Command holdfast is a caching reverse proxy for Kubernetes edge nodes.
package main

import (
	"os"

	"github.com/holdfast-edge/holdfast/pkg/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
