package console

import (
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const sampleLog = `2026-01-01T00:00:01.5Z stdout F one
2026-01-01T00:00:02Z stderr P two, in
2026-01-01T00:00:03Z stderr F  two parts
2026-01-01T00:00:04Z stdout F 
not in the format
2026-01-01T00:00:05Z stdout F still being writ`

func open(t *testing.T, content, rawQuery string) (*logFile, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "0.log")
	query, _ := url.ParseQuery(rawQuery)
	options, err := parseLogOptions(query)
	if err := errors.Join(err, os.WriteFile(path, []byte(content), 0o600)); err != nil {
		t.Fatal(err)
	}
	log, err := openLog(path, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(log.close)
	return log, path
}

func TestLogOptions(t *testing.T) {
	for query, want := range map[string]string{
		"":                               "one\ntwo, in two parts\n\nnot in the format\n",
		"tailLines=0":                    "",
		"tailLines=2":                    "\nnot in the format\n",
		"tailLines=99&limitBytes=6":      "one\ntw",
		"sinceTime=2026-01-01T00:00:04Z": "\nnot in the format\n",
		"timestamps=true&limitBytes=84":  "2026-01-01T00:00:01.500000000Z one\n2026-01-01T00:00:02.000000000Z two, in two parts\n",
	} {
		var out strings.Builder
		if log, _ := open(t, sampleLog, query); log.copyTo(&out) != nil || out.String() != want {
			t.Errorf("%q gives %q, want %q", query, out.String(), want)
		}
	}
	for _, bad := range []url.Values{{"tailLines": {"-1"}}, {"limitBytes": {"many"}}, {"sinceTime": {"noon"}}} {
		if _, err := parseLogOptions(bad); err == nil {
			t.Errorf("%v is accepted", bad)
		}
	}
}

func TestFollowLosesNothingInARotation(t *testing.T) {
	const prefix = "2026-01-01T00:00:00Z stdout F "
	log, path := open(t, prefix+"fir", "")
	runtime, err := os.OpenFile(path, os.O_APPEND|os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer runtime.Close()
	// Each step happens between two reads. kubelet renames the file, and only then has the runtime open a new one.
	steps := []func() error{
		func() error { return nil },
		func() error { return os.Rename(path, path+".1") },
		func() error {
			_, err := runtime.WriteString("st\n")
			return errors.Join(err, os.WriteFile(path, []byte(prefix+"last\n"), 0o600))
		},
	}
	var out strings.Builder
	err = log.follow(t.Context(), &out, func() error { return nil }, func() bool {
		if len(steps) > 0 {
			if err := steps[0](); err != nil {
				t.Fatal(err)
			}
			steps = steps[1:]
		}
		return len(steps) > 0
	})
	if err != nil || out.String() != "first\nlast\n" {
		t.Fatalf("got %q, %v", out.String(), err)
	}
}
