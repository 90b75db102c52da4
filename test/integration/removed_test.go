package integration

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/holdfast-edge/holdfast/test/env"
)

// noticeBound is how soon Holdfast must act on the loss of a file.
const noticeBound = 5 * time.Second

func TestRemovedStateIsWrittenAgain(t *testing.T) {
	t.Parallel()
	files := []string{"cache.db", "pki/cache.key", "pki/ca.key", "pki/ca.crt"}
	inParallel(t, map[string]string{"the database": "cache.db", "its key": "pki/cache.key", "all keys": "pki", "everything": "."},
		func(t *testing.T, removed string) {
			f := startWarm(t)
			f.settle()
			trusted := f.holdfast.CAPEM
			f.cut()
			check(t, f.holdfast.Freeze())
			check(t, os.RemoveAll(filepath.Join(f.holdfast.StateDir, removed)))
			check(t, f.holdfast.Thaw())
			check(t, env.Poll(noticeBound, func() error {
				for _, name := range files {
					if _, err := os.Stat(filepath.Join(f.holdfast.StateDir, name)); err != nil {
						return err
					}
				}
				return nil
			}))
			f.rebootOffline()
			f.wantCurrent(f.operator, f.configMaps())
			wantEqual(t, "the CA", f.holdfast.CAPEM, trusted)
		})
}

func (f *fixture) awaitCheckSaying(bound time.Duration, want bool, text string) {
	f.t.Helper()
	check(f.t, env.Poll(bound, func() error {
		if out := f.ask("check").stdout; strings.Contains(out, text) != want {
			return fmt.Errorf("want %q to be there: %t; check says:\n%s", text, want, out)
		}
		return nil
	}))
}

func TestCheckNamesAGivenKeyThatIsGone(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	key := rand.Text() + rand.Text()
	keyFile := f.writeFile("key", key)
	f.holdfast.Args = append(f.holdfast.Args, "--encryption-key-file", keyFile)
	f.boot()
	check(t, os.Remove(keyFile))
	f.awaitCheckSaying(noticeBound, true, keyFile)
	f.writeFile("key", key)
	f.awaitCheckSaying(noticeBound, false, keyFile)
}

func TestEitherRemedyForAStartWithoutTheKeyNeedsNoRestart(t *testing.T) {
	t.Parallel()
	inParallel(t, map[string]bool{"the key is restored": true, "the database is removed": false}, func(t *testing.T, restore bool) {
		f := startWarm(t)
		rv := f.operator.warm(f.configMaps()).rv()
		check(t, f.holdfast.Stop())
		key, away := filepath.Join(f.holdfast.StateDir, "pki", "cache.key"), filepath.Join(f.dir, "away.key")
		check(t, os.Rename(key, away))
		f.boot().wantCheck(2, key+": no such file or directory; restore the key, or remove "+f.database())

		if restore {
			check(t, os.Rename(away, key))
		} else {
			check(t, os.Remove(f.database()))
		}
		f.awaitCache()
		f.awaitCheckSaying(noticeBound, false, key)
		// The client only resumes its watch, as an informer would.
		f.operator.watch(watching(f.configMaps(), rv))
		f.cutOnceStored(func() error { return equal("the status", f.operator.get(f.configMaps()).code, http.StatusOK) })
		f.rebootOffline()
		f.wantCurrent(f.operator, f.configMaps())
	})
}
