package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/atomicfile"
)

const (
	minKeyMaterial = 32
	tagSize        = 16
	// sealOverhead is the nonce and the tag.
	sealOverhead = 12 + tagSize
)

// sealer binds each value to its bucket and key, so that none can stand in for another.
type sealer struct{ aead cipher.AEAD }

func loadKey(path string, create bool) (sealer, error) {
	material, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && create {
		material = []byte(rand.Text() + rand.Text() + "\n")
		err = atomicfile.Write(path, material, 0o600)
	}
	if err != nil {
		return sealer{}, fmt.Errorf("encryption key: %w; restore the key, or remove cache.db to start with an empty cache", err)
	}
	if len(material) < minKeyMaterial {
		return sealer{}, fmt.Errorf("encryption key %s: it has %d bytes and needs at least %d", path, len(material), minKeyMaterial)
	}
	// An editor may add or drop the final newline.
	key, err := hkdf.Key(sha256.New, bytes.TrimRight(material, "\r\n"), nil, "holdfast cache", 32)
	if err != nil {
		return sealer{}, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return sealer{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return sealer{aead}, err
}

func binding(dst, bucket, key []byte) []byte {
	return append(append(append(dst, bucket...), 0), key...)
}

// seal overwrites value, if that has room for sealOverhead more.
func (s sealer) seal(bound, value []byte) []byte {
	return s.aead.Seal(value[:0], nil, value, bound)
}

func (s sealer) open(dst, bound, sealed []byte) ([]byte, error) {
	value, err := s.aead.Open(dst, nil, sealed, bound)
	if err != nil {
		return nil, ErrDamaged
	}
	return value, nil
}
