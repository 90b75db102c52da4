package install

import "path/filepath"

// ConfigFile holds the operator's settings for holdfast serve. It is read and never written.
const ConfigFile = "/etc/holdfast/config.yaml"

// SettingsFile is what the installed holdfast serve reads: ConfigFile, completed by the installer.
const SettingsFile = "/opt/holdfast/serve.yaml"

const (
	holdfastUnit = "holdfast.service"
	kubeletUnit  = "kubelet.service"
)

// paths locates the installer's files under a root folder, which is / except in tests.
type paths string

func (p paths) join(parts ...string) string { return filepath.Join(string(p), filepath.Join(parts...)) }

// home is the folder of all that is installed, except systemd's files.
func (p paths) home(parts ...string) string { return p.join("opt/holdfast", filepath.Join(parts...)) }

func (p paths) systemd(parts ...string) string {
	return p.join("etc/systemd/system", filepath.Join(parts...))
}

func (p paths) record() string { return p.home("record.json") }

// upstreamCopy is the kubeconfig that Holdfast uses if kubelet's has its certificate inline.
func (p paths) upstreamCopy() string { return p.home("upstream.conf") }

// siteCACopy is the site's CA, if the operator put it beside the config file.
func (p paths) siteCACopy() string { return p.home("site-ca.crt") }

// version is the path of one binary. Each has its own folder, so that the previous one is still there for a rollback.
func (p paths) version(digest string) string { return p.home("versions", digest, "holdfast") }

func (p paths) rotatingCertificate() string {
	return p.join("var/lib/kubelet/pki/kubelet-client-current.pem")
}
