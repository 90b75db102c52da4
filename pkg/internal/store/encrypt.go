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
	// encryptOverhead is the nonce and the tag.
	encryptOverhead = 12 + tagSize
)

// encrypter uses AES-GCM with a value's bucket and key as additional data, so that no value can stand in for another.
type encrypter struct{ aead cipher.AEAD }

func loadKey(path string, create bool) (encrypter, error) {
	material, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) && create {
		material = []byte(rand.Text() + rand.Text() + "\n")
		err = atomicfile.Write(path, material, 0o600)
	}
	if err != nil {
		return encrypter{}, fmt.Errorf(
			"encryption key: %w; restore the key, or remove cache.db to start with an empty cache", err)
	}
	if len(material) < minKeyMaterial {
		return encrypter{}, fmt.Errorf("encryption key %s: it has %d bytes and needs at least %d",
			path, len(material), minKeyMaterial)
	}
	// An editor may add or drop the final newline.
	key, err := hkdf.Key(sha256.New, bytes.TrimRight(material, "\r\n"), nil, "holdfast cache", 32)
	if err != nil {
		return encrypter{}, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return encrypter{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return encrypter{aead}, err
}

func additionalData(dst, bucket, key []byte) []byte {
	return append(append(append(dst, bucket...), 0), key...)
}

// encrypt overwrites value, if that has room for encryptOverhead more.
func (e encrypter) encrypt(additional, value []byte) []byte {
	return e.aead.Seal(value[:0], nil, value, additional)
}

func (e encrypter) decrypt(dst, additional, encrypted []byte) ([]byte, error) {
	value, err := e.aead.Open(dst, nil, encrypted, additional)
	if err != nil {
		return nil, ErrDamaged
	}
	return value, nil
}
