package daemon

import (
	"fmt"
	"strings"
	"testing"
)

func TestRecentLogKeepsTheLastWholeLines(t *testing.T) {
	var recent RecentLog
	var all strings.Builder
	for i := range 20_000 {
		fmt.Fprintf(&recent, "line number %d\n", i)
		fmt.Fprintf(&all, "line number %d\n", i)
	}
	kept := recent.String()
	if len(kept) > recentLogSize || len(kept) < recentLogSize-20 || !strings.HasSuffix(all.String(), "\n"+kept) {
		t.Errorf("kept %d bytes, from %.30q on", len(kept), kept)
	}

	fmt.Fprintln(&recent, strings.Repeat("x", 2*recentLogSize))
	if want := "line number 19999\n" + strings.Repeat("x", maxRecentLine-1) + "\n"; !strings.HasSuffix(recent.String(), want) {
		t.Error("a long line was not cut short, or has pushed out the others")
	}
}
