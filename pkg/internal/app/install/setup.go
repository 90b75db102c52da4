package install

import (
	"crypto/sha256"
	"fmt"
	"net/netip"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
)

// setup is the desired state of a node: all that is needed to apply one install, to roll back to it, or to remove it.
// It is saved in the record, so its JSON keys must not change.
type setup struct {
	// Version is the digest of the binary.
	Version string `json:"version"`
	// Service and Kubelet are the files of holdfast.service and of kubelet.service, in the order of writing.
	Service []file `json:"service"`
	Kubelet []file `json:"kubelet"`
	// Direct is the path of kubelet's original kubeconfig, and Through is the kubeconfig that points at Holdfast.
	Direct   string `json:"direct"`
	Through  file   `json:"through"`
	StateDir string `json:"stateDir"`
	// KubeProxy is set if kube-proxy is to go through Holdfast.
	KubeProxy bool `json:"kubeProxy"`
	// PodAddress is the address of pod access, if that is on.
	PodAddress netip.Addr `json:"podAddress,omitzero"`
	// PodAccessByDefault is set on a node whose first install turned pod access on because the settings were silent.
	PodAccessByDefault bool `json:"podAccessByDefault,omitempty"`
}

// digest identifies the part of the setup that a program runs with. The program is restarted when it changes, so a
// later version must compute it in the same way. The CA counts, since kubelet and kube-proxy read it only once.
func (s *setup) digest(program string) string {
	text := fmt.Sprint(s.Service)
	if program != holdfastUnit {
		ca, _ := digestOfFile(pki.CertificatePath(s.StateDir))
		text = fmt.Sprintf("[%v %v %s %t]", s.Through, s.Kubelet, ca, s.KubeProxy)
	}
	return fmt.Sprintf("%.8x", sha256.Sum256([]byte(text)))
}
