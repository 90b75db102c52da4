// Package doctest lets tests check that the reference tables under docs/ match the code. Only tests may import it.
package doctest

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the reference tables under docs/")

// Path returns a path under the project's root, for the test of a package under pkg/internal/app.
func Path(name string) string { return filepath.Join("..", "..", "..", "..", name) }

// Read returns one of the project's files.
func Read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(Path(name))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Row returns one line of a Markdown table.
func Row(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }

// Code returns text as inline code, or nothing for none.
func Code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

// Table checks that the page has exactly these rows under the table's header.
func Table(t *testing.T, page string, header []string, rows []string) {
	t.Helper()
	head := Row(header...) + "|" + strings.Repeat("---|", len(header)) + "\n"
	before, rest, found := strings.Cut(Read(t, page), head)
	if !found {
		t.Fatalf("%s has no table that starts with\n%s", page, head)
	}
	after := rest
	for strings.HasPrefix(after, "|") {
		_, after, _ = strings.Cut(after, "\n")
	}
	want := strings.Join(rows, "")
	switch {
	case rest == want+after:
	case *update:
		if err := os.WriteFile(Path(page), []byte(before+head+want+after), 0o600); err != nil {
			t.Fatal(err)
		}
	default:
		t.Fatalf("%s is out of date; run this test with -update. The table should be:\n%s", page, want)
	}
}
