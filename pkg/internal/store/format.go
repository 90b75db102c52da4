package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"

	bolt "go.etcd.io/bbolt"
)

// FormatVersion is the version of everything in the database. Any change but a new
// table or a new optional field needs a new one, a migration and a fixture.
const FormatVersion = 1

const (
	metaBucket  = "meta"
	formatKey   = "format"
	keyCheckKey = "key-check"
)

// The version has a checksum so that a flipped bit does not pass for a newer format.
func encodeFormat(version uint32) []byte {
	value := binary.BigEndian.AppendUint32(nil, version)
	return binary.BigEndian.AppendUint32(value, crc32.ChecksumIEEE(value))
}

func decodeFormat(value []byte) (uint32, bool) {
	if len(value) != 8 || crc32.ChecksumIEEE(value[:4]) != binary.BigEndian.Uint32(value[4:]) {
		return 0, false
	}
	return binary.BigEndian.Uint32(value), true
}

// writeMeta writes the format version, and an empty value that proves the key.
func (s *Store) writeMeta(tx *bolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists([]byte(metaBucket))
	if err != nil {
		return err
	}
	check := s.encrypter.encrypt(additionalData(nil, []byte(metaBucket), []byte(keyCheckKey)), nil)
	return errors.Join(meta.Put([]byte(formatKey), encodeFormat(FormatVersion)), meta.Put([]byte(keyCheckKey), check))
}

// inspect reads the file without changing it. It fails if the file must be
// left alone, and otherwise says whether bbolt can be trusted with it.
func (s *Store) inspect() (intact bool, err error) {
	var version uint32
	var hasValues, keyCheckDecrypts, anyDecrypts bool
	intact, err = walk(s.options.Path, func(bucket, key, value []byte) error {
		inMeta := string(bucket) == metaBucket
		if inMeta && string(key) == formatKey {
			version, _ = decodeFormat(value)
			return nil
		}
		// One value that decrypts proves the key, even if the check value is damaged.
		if inMeta || !anyDecrypts {
			_, err := s.encrypter.decrypt(nil, additionalData(nil, bucket, key), value)
			hasValues = hasValues || !inMeta
			anyDecrypts = anyDecrypts || err == nil
			keyCheckDecrypts = keyCheckDecrypts || inMeta && err == nil
		}
		return nil
	})
	switch {
	case err != nil:
		return false, err
	case version > FormatVersion:
		return false, fmt.Errorf("%s has format version %d and this Holdfast reads up to %d, so it is left untouched; "+
			"upgrade Holdfast, or remove the file", s.options.Path, version, FormatVersion)
	case hasValues && !anyDecrypts:
		return false, fmt.Errorf("%s was encrypted with another key than %s, so it is left untouched; "+
			"restore the key, or remove the file", s.options.Path, s.options.KeyFile)
	}
	return intact && keyCheckDecrypts && version == FormatVersion, nil
}
