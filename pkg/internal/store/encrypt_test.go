package store

import (
	"bytes"
	"errors"
	"os"
	"strings"
	"testing"

	bolt "go.etcd.io/bbolt"
)

func TestNoPlaintextIsOnDisk(t *testing.T) {
	options, data := sample(t)
	if bytes.Contains(data, []byte(secret)) || bytes.Contains(data, []byte("digest")) {
		t.Error("an item or a row can be read in the file")
	}
	for _, path := range []string{options.Path, options.KeyFile} {
		info, err := os.Stat(path)
		if must(t, err); info.Mode().Perm() != 0o600 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}
}

func TestNoEncryptedValueStandsInForAnother(t *testing.T) {
	first, second := []byte(keyAt(0)), []byte(keyAt(1))
	for name, tamper := range map[string]func(tx *Tx, own, other Set) error{
		"another key's":              func(tx *Tx, own, _ Set) error { return own.bucket(tx).Put(first, own.bucket(tx).Get(second)) },
		"another set's":              func(tx *Tx, own, other Set) error { return own.bucket(tx).Put(first, other.bucket(tx).Get(first)) },
		"another version of its own": func(tx *Tx, own, _ Set) error { return putItem(tx, &own, keyAt(0), itemAt(0)) },
		"one too many":               func(tx *Tx, own, _ Set) error { return putItem(tx, &own, keyAt(9), itemAt(9)) },
		"one too few":                func(tx *Tx, own, _ Set) error { return deleteItem(tx, &own, keyAt(0)) },
		"none at all":                func(tx *Tx, own, _ Set) error { tx.DropSet(own.ID); return nil },
		"another row's": func(tx *Tx, _, _ Set) error {
			rows := tx.bolt.Bucket(summaries.bucket())
			return rows.Put([]byte("own"), rows.Get([]byte("other")))
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := run(t, optionsIn(t.TempDir()))
			own, other := r.fill("own", 3), r.fill("other", 3)
			r.write(func(tx *Tx) error {
				tx.dirty = true
				return tamper(tx, own, other)
			})
			if _, err := r.count("own"); !errors.Is(err, ErrDamaged) {
				t.Errorf("got %v", err)
			}
			r.wantWhole("other", 3)
		})
	}
}

func TestAFileThatIsNotOursToReadIsLeftUntouched(t *testing.T) {
	for remedy, spoil := range map[string]func(Options) error{
		"another key":     func(o Options) error { return os.WriteFile(o.KeyFile, bytes.Repeat([]byte("k"), 32), 0o600) },
		"restore the key": func(o Options) error { return os.Remove(o.KeyFile) },
		"at least 32":     func(o Options) error { return os.WriteFile(o.KeyFile, []byte("short"), 0o600) },
		"upgrade Holdfast": func(o Options) error {
			db, err := bolt.Open(o.Path, 0o600, nil)
			if err != nil {
				return err
			}
			return errors.Join(db.Update(func(tx *bolt.Tx) error {
				return tx.Bucket([]byte(metaBucket)).Put([]byte(formatKey), encodeFormat(FormatVersion+1))
			}), db.Close())
		},
	} {
		t.Run(remedy, func(t *testing.T) {
			options, _ := sample(t)
			must(t, spoil(options))
			before := contents(t, options.Path)
			r := run(t, options)
			lost := !r.Enqueue(testOp{}, 0)
			_, err := r.count("small")
			if stats := r.Stats(); stats.Available || !strings.Contains(stats.Problem.Error(), remedy) || !lost || !errors.Is(err, ErrUnavailable) {
				t.Errorf("stats %+v, write lost: %v, read error %v", stats, lost, err)
			}
			if r.stop(); !bytes.Equal(before, contents(t, options.Path)) {
				t.Error("the file was changed")
			}
		})
	}
}

func TestAKeyFileMayLoseItsFinalNewline(t *testing.T) {
	options, _ := sample(t)
	must(t, os.WriteFile(options.KeyFile, bytes.TrimSpace(contents(t, options.KeyFile)), 0o600))
	run(t, options).wantWhole("small", 1)
}
