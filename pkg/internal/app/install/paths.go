package install

import "path/filepath"

// ConfigFile holds the operator's settings for holdfast serve. It is read and never written.
const ConfigFile = "/etc/holdfast/config.yaml"

const (
	holdfastUnit = "holdfast.service"
	kubeletUnit  = "kubelet.service"
)

// paths is the root of the node's file system.
type paths string

func (p paths) join(parts ...string) string { return filepath.Join(string(p), filepath.Join(parts...)) }

// home holds all that is installed, but for systemd's files.
func (p paths) home(parts ...string) string { return p.join("opt/holdfast", filepath.Join(parts...)) }

func (p paths) systemd(parts ...string) string {
	return p.join("etc/systemd/system", filepath.Join(parts...))
}

func (p paths) record() string { return p.home("record.json") }

func (p paths) upstreamCopy() string { return p.home("upstream.conf") }

// version keeps each binary apart, so that a rollback finds the last one.
func (p paths) version(digest string) string { return p.home("versions", digest, "holdfast") }

func (p paths) rotatingCertificate() string {
	return p.join("var/lib/kubelet/pki/kubelet-client-current.pem")
}
