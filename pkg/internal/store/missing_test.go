package store

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
)

func TestRemovedFilesAreWrittenAgain(t *testing.T) {
	for name, remove := range map[string]func(Options) error{
		"the database": func(o Options) error { return os.Remove(o.Path) },
		"the key":      func(o Options) error { return os.Remove(o.KeyFile) },
		"the folder":   func(o Options) error { return os.RemoveAll(filepath.Dir(o.Path)) },
		"the database, with another file in its place": func(o Options) error {
			must(t, os.Remove(o.Path))
			return os.WriteFile(o.Path, []byte("another"), 0o600)
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				options := optionsIn(filepath.Join(t.TempDir(), "state"))
				r := run(t, options)
				r.fill("before", sampleItems)
				must(t, remove(options))
				r.fill("meanwhile", 3)
				pass(checkFilesEvery)
				must(t, r.Stats().Missing)

				// A copy shows what a power cut would leave, where stopping would give the store another chance.
				copied := optionsIn(t.TempDir())
				must(t, os.CopyFS(filepath.Dir(copied.Path), os.DirFS(filepath.Dir(options.Path))))
				reopened := run(t, copied)
				reopened.wantWhole("before", sampleItems)
				reopened.wantWhole("meanwhile", 3)
			})
		})
	}
}

func TestCompactingARemovedDatabaseKeepsItsContents(t *testing.T) {
	r := run(t, optionsIn(t.TempDir()))
	r.fill("set", sampleItems)
	must(t, os.Remove(r.options.Path))
	must(t, r.Compact(t.Context()))
	r.wantWhole("set", sampleItems)
}

func TestAGivenKeyIsReportedButNeverWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options, _ := sample(t)
		options.CreateKey = false
		key := contents(t, options.KeyFile)
		r := run(t, options)
		wantMissing := func(words string) {
			t.Helper()
			pass(checkFilesEvery)
			if stats := r.Stats(); stats.Missing == nil || !strings.Contains(stats.Missing.Error(), words) || stats.Problem != nil {
				t.Fatalf("want %q, and writes to go on; got %+v", words, stats)
			}
		}
		must(t, os.Remove(options.KeyFile))
		wantMissing("no such file")
		must(t, os.WriteFile(options.KeyFile, bytes.ToLower(key), 0o600))
		wantMissing("has changed")
		must(t, os.WriteFile(options.KeyFile, bytes.TrimSpace(key), 0o600))
		pass(checkFilesEvery)
		must(t, r.Stats().Missing)
	})
}

func TestATruncatedDatabaseIsNoticedWithNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		options, _ := sample(t)
		r := run(t, options)
		must(t, os.Truncate(options.Path, 0))
		pass(checkFilesEvery)
		if stats := r.Stats(); stats.Damaged != 1 {
			t.Errorf("stats %+v", stats)
		}
		r.fill("new", 3)
		r.wantWhole("new", 3)
	})
}
