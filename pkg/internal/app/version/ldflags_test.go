package version

import (
	_ "embed"
	"os/exec"
	"strings"
	"testing"
)

// Embedding the script makes a change to it invalidate the test cache.
//
//go:embed ldflags.sh
var ldflagsScript string

// The linker ignores a -X that names no variable.
func TestLinkerFlagsSetTheVersion(t *testing.T) {
	const want = "v1.2.3-test"
	flags, err := exec.CommandContext(t.Context(), "sh", "-c", ldflagsScript, "ldflags.sh", want).Output()
	if err != nil {
		t.Fatal(err)
	}
	run := exec.CommandContext(t.Context(), "go", "run", "-ldflags", string(flags), "testdata/print.go")
	var stderr strings.Builder
	run.Stderr = &stderr
	got, err := run.Output()
	if err != nil {
		t.Fatalf("%v: %s", err, &stderr)
	}
	if string(got) != want {
		t.Fatalf("a program linked with %q has the version %q", flags, got)
	}
}
