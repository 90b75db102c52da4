// Package yamlfile finds the place at which a YAML file that has been refused is wrong. It quotes nothing from the
// file, which may hold secrets.
package yamlfile

import (
	"bytes"
	"fmt"
	"slices"
	"sort"
	"strings"
	"unicode"
	"unicode/utf8"
)

// FirstLine returns the number of the line with which the text begins to fail. Parsers give no line for a fault in the
// first one, in the encoding, or in a value's type.
func FirstLine(text []byte, fails func(head []byte) bool) int {
	var ends []int
	end := 0
	for line := range bytes.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	// Without the empty lines, a bad byte near the end would give another error than it does in the whole text.
	padding := []byte("\n\n\n")
	return 1 + sort.Search(len(ends)-1, func(i int) bool { return fails(slices.Concat(text[:ends[i]], padding)) })
}

// WithStrayText adds to err the first line that has something from a web page or a word processor, if one has. That is
// hard to see in an editor, and the parser often stumbles only later.
func WithStrayText(err error, text []byte) error {
	number := 0
	for line := range strings.Lines(string(text)) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if strings.HasPrefix(strings.TrimSpace(line), "```") {
			return fmt.Errorf("%w. Note that line %d is a Markdown fence; remove it", err, number)
		}
		for _, r := range line {
			if name := strayName(r); name != "" {
				return fmt.Errorf("%w. Note that line %d has %s (%U); type that line again", err, number, name, r)
			}
		}
	}
	return err
}

func strayName(r rune) string {
	switch {
	case r < utf8.RuneSelf:
		return ""
	case unicode.IsSpace(r):
		return "a no-break or other special space"
	case unicode.Is(unicode.Cf, r):
		return "an invisible character"
	case unicode.In(r, unicode.Pi, unicode.Pf, unicode.Pd):
		return "a typographic quote or dash"
	}
	return ""
}
