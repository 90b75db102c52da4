package env

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"sigs.k8s.io/yaml"
)

// probingRewrite connects to the addresses of other nodes' endpoints. Tests
// make those up, and run in the host's network, where they may be anyone's.
const probingRewrite = "reachable-endpoints"

// binaryProbes is false for a release from before that rewrite, which would refuse its name.
// The help lists no rewrites, but --site-peer came with this one.
var binaryProbes = sync.OnceValue(func() bool {
	program, _ := Binary()
	help, err := output(exec.CommandContext(context.Background(), program, "serve", "--help"))
	return err != nil || strings.Contains(help, "--site-peer")
})

// withoutProbes returns the flag that goes before args to turn probingRewrite
// off, and leaves the other rewrites as args have them. It returns none if args
// name that rewrite themselves.
func withoutProbes(args []string) []string {
	flagged := flagValues(args, "--rewrites")
	// A second --rewrites adds to the first, but any replaces the file's list and the default.
	var replaced []string
	if len(flagged) == 0 {
		replaced = configuredRewrites(flagValues(args, "--config"))
	}
	if strings.Contains(strings.Join(slices.Concat(flagged, replaced), ","), probingRewrite) || !binaryProbes() {
		return nil
	}
	return []string{"--rewrites=" + strings.Join(append([]string{"-" + probingRewrite}, replaced...), ",")}
}

// configuredRewrites returns the list in the last of the files, or the default.
func configuredRewrites(files []string) []string {
	var config struct {
		Rewrites []string `json:"rewrites"`
	}
	if len(files) > 0 {
		// It is for Holdfast to report a file that cannot be read or parsed.
		text, _ := os.ReadFile(files[len(files)-1])
		_ = yaml.Unmarshal(text, &config)
	}
	if config.Rewrites == nil {
		return []string{"*"}
	}
	return config.Rewrites
}

func flagValues(args []string, flag string) (values []string) {
	for i, arg := range args {
		if value, joined := strings.CutPrefix(arg, flag+"="); joined {
			values = append(values, value)
		} else if arg == flag && i+1 < len(args) {
			values = append(values, args[i+1])
		}
	}
	return values
}
