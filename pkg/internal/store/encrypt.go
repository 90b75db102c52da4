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
type encrypter struct {
	aead cipher.AEAD
	// material is the content of the key's file.
	material []byte
}

// withoutNewline lets an editor add or drop a key's final newline.
func withoutNewline(material []byte) []byte { return bytes.TrimRight(material, "\r\n") }

func (e encrypter) isMadeFrom(material []byte) bool {
	return bytes.Equal(withoutNewline(material), withoutNewline(e.material))
}

// loadKey makes a key only if there is no database, whose key it would take the place of.
func loadKey(options Options, hasDatabase bool) (encrypter, error) {
	path := options.KeyFile
	material, err := os.ReadFile(path)
	isMissing := errors.Is(err, fs.ErrNotExist)
	if isMissing && options.CreateKey && !hasDatabase {
		material = []byte(rand.Text() + rand.Text() + "\n")
		_, err = atomicfile.WriteIfMissing(path, material, 0o600)
	}
	switch {
	case err == nil:
	case !hasDatabase || !isMissing:
		return encrypter{}, fmt.Errorf("encryption key: %w", err)
	case options.CreateKey:
		return encrypter{}, fmt.Errorf("encryption key: %w; restore the key, or remove %s to start with an empty cache",
			err, options.Path)
	default:
		return encrypter{}, fmt.Errorf(
			"encryption key: %w; restore the key, or write a new one and remove %s to start with an empty cache",
			err, options.Path)
	}
	if len(material) < minKeyMaterial {
		return encrypter{}, fmt.Errorf("encryption key %s: it has %d bytes and needs at least %d",
			path, len(material), minKeyMaterial)
	}
	key, err := hkdf.Key(sha256.New, withoutNewline(material), nil, "holdfast cache", 32)
	if err != nil {
		return encrypter{}, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return encrypter{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return encrypter{aead, material}, err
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
