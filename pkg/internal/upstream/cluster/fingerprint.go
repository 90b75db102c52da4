package cluster

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	"k8s.io/client-go/util/cert"
)

// fingerprint tells clusters apart.
type fingerprint struct {
	// Authorities are hashes of the CAs' public keys. They can be compared offline.
	Authorities []string `json:"authorities,omitempty"`
	// ServiceUID is that of the default/kubernetes Service, which any node may read. It outlasts a change of CA, and
	// differs in a cluster that was rebuilt with the same CA.
	ServiceUID string `json:"serviceUID,omitempty"`
	// IPv6 is set if that Service's address is an IPv6 one. Every pod has an address of that family.
	IPv6 bool `json:"ipv6,omitempty"`
}

func fingerprintOf(caBundle []byte) (f fingerprint) {
	certificates, _ := cert.ParseCertsPEM(caBundle)
	for _, certificate := range certificates {
		sum := sha256.Sum256(certificate.RawSubjectPublicKeyInfo)
		f.Authorities = append(f.Authorities, hex.EncodeToString(sum[:]))
	}
	return f
}

// isOther goes by the UIDs if both are known, and otherwise by whether the two share a CA.
func (f fingerprint) isOther(than fingerprint) bool {
	if f.ServiceUID != "" && than.ServiceUID != "" {
		return f.ServiceUID != than.ServiceUID
	}
	shared := slices.ContainsFunc(f.Authorities, func(key string) bool { return slices.Contains(than.Authorities, key) })
	return len(f.Authorities) > 0 && len(than.Authorities) > 0 && !shared
}

func (f fingerprint) equal(other fingerprint) bool {
	return f.ServiceUID == other.ServiceUID && f.IPv6 == other.IPv6 && slices.Equal(f.Authorities, other.Authorities)
}
