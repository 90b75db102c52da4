package install

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/daemon"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

const generated = "# Written by holdfast install. To change it, edit " + ConfigFile + " and install again.\n"

// setup is one complete install. It holds all that is needed to return to it, or to remove it.
type setup struct {
	// Version is the digest of the binary.
	Version string `json:"version"`
	// Service and Kubelet are the files that each one runs from, in the order that they are written in.
	Service []file `json:"service"`
	Kubelet []file `json:"kubelet"`
	// Direct is kubelet's original kubeconfig, and Through the one that names Holdfast.
	Direct     string     `json:"direct"`
	Through    file       `json:"through"`
	StateDir   string     `json:"stateDir"`
	KubeProxy  bool       `json:"kubeProxy"`
	PodAddress netip.Addr `json:"podAddress,omitzero"`
	// PodAccessByDefault is set on a node whose first install turned pod access on unasked.
	PodAccessByDefault bool `json:"podAccessByDefault,omitempty"`
}

// digest identifies what a program runs with. A new CA counts, since kubelet and kube-proxy read it only once.
func (s *setup) digest(program string) string {
	var parts any = s.Service
	if program != holdfastUnit {
		ca, _ := digestOfFile(pki.CertificatePath(s.StateDir))
		parts = []any{s.Through, s.Kubelet, ca, s.KubeProxy}
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, parts)))
}

// plan works out the setup, and changes nothing.
func (in *Installer) plan(ctx context.Context) (*setup, error) {
	p := in.paths
	s := &setup{Through: file{Path: p.home("kubelet.conf"), Mode: 0o600}}
	arguments, err := in.kubeletArguments(ctx, s.Through.Path)
	if err != nil {
		return nil, err
	}
	if s.Direct, err = kubeconfigIn(arguments); err != nil {
		return nil, err
	}
	c, err := in.settings(s.Direct)
	if err != nil {
		return nil, err
	}
	// A node that was installed without pod access keeps that setting until its operator changes it.
	if previous := cmp.Or(in.record.Good, in.record.Last); previous != nil {
		s.PodAccessByDefault = previous.PodAccessByDefault
	} else {
		s.PodAccessByDefault = !c.ChoosesPodAccess()
	}
	if s.PodAccessByDefault && !c.ChoosesPodAccess() {
		c.PodAccess, c.PodAccessScope = true, config.ScopeSystem
	}
	original, err := kubeconfig.Load(s.Direct, c.Context)
	if err != nil {
		return nil, err
	}
	// Both programs must hold the same certificate, and kubelet prefers its rotating one to one that is inline.
	if len(original.User.ClientCertificateData) > 0 {
		if rotating := p.rotatingCertificate(); exists(rotating) {
			original.User = &api.AuthInfo{ClientCertificate: rotating, ClientKey: rotating}
		}
		upstream, err := serialize(original)
		if err != nil {
			return nil, err
		}
		c.Kubeconfig = p.upstreamCopy()
		s.Service = []file{{Path: c.Kubeconfig, Content: generated + string(upstream), Mode: 0o600}}
	}
	if s.Version, err = digestOfFile(in.program); err != nil {
		return nil, err
	}
	on, _ := toggle.Select(c.Rewrites, rewrite.Names) // The settings have been validated.
	s.StateDir, s.KubeProxy = c.StateDir, on[rewrite.KubeProxyConfig]
	if c.PodAccess {
		s.PodAddress = netip.MustParseAddrPort(c.PodAccessAddress).Addr()
	}

	through, throughErr := original.Through("https://"+c.Listen, pki.CertificatePath(c.StateDir), nil)
	settings, settingsErr := yaml.Marshal(c)
	if err := errors.Join(throughErr, settingsErr, checkUnitText(c.StateDir), checkUnitText(arguments)); err != nil {
		return nil, err
	}
	program, settingsFile := p.home("bin/holdfast"), p.home("serve.yaml")
	s.Through.Content = generated + string(through)
	s.Service = append(s.Service, []file{
		{Path: program, Link: p.version(s.Version)},
		// This comes with the service, so that it can be tried before kubelet gets it.
		s.Through,
		{Path: settingsFile, Content: generated + string(settings), Mode: 0o600},
		{Path: p.systemd(holdfastUnit+".d", "10-install.conf"), Content: serviceDropIn(program, settingsFile, c), Mode: 0o644},
		{Path: p.systemd(holdfastUnit), Content: serviceUnit, Mode: 0o644},
		{Path: p.systemd("multi-user.target.wants", holdfastUnit), Link: p.systemd(holdfastUnit)},
	}...)
	s.Kubelet = []file{
		{Path: p.systemd(kubeletUnit+".d", "90-holdfast.conf"), Content: kubeletDropIn(arguments + kubeconfigFlag(s.Through.Path)), Mode: 0o644},
	}
	return s, nil
}

func serialize(f *kubeconfig.File) ([]byte, error) {
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{"upstream": f.Cluster},
		AuthInfos:      map[string]*api.AuthInfo{"node": f.User},
		Contexts:       map[string]*api.Context{f.Context: {Cluster: "upstream", AuthInfo: "node"}},
		CurrentContext: f.Context,
	})
}

// settings reads the operator's file, if there is one. The service runs from a
// checked copy, so that a slip in an edit cannot stop it at the next boot.
func (in *Installer) settings(direct string) (*config.Config, error) {
	path := in.paths.join(ConfigFile)
	if !exists(path) {
		path = ""
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Default().AddFlags(flags)
	if c, err := daemon.LoadConfig(path, flags); err == nil && c.Kubeconfig != direct {
		return nil, fmt.Errorf("config %s: kubeconfig: kubelet uses %s, and Holdfast must use the same; remove the key", path, direct)
	}
	if err := flags.Set("kubeconfig", direct); err != nil {
		return nil, err
	}
	c, err := daemon.LoadConfig(path, flags)
	if err != nil {
		return nil, err
	}
	c.APIVersion, c.Kind = config.APIVersion, config.Kind
	return c, nil
}

// kubeconfigFlag goes after kubelet's own arguments. The last flag wins, and the first still names the original.
func kubeconfigFlag(path string) string { return " --kubeconfig=" + path }

// kubeletArguments returns the value of argumentsVariable as it is without Holdfast.
func (in *Installer) kubeletArguments(ctx context.Context, through string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, in.Timeout)
	defer cancel()
	kubelet, err := in.units.describe(ctx, kubeletUnit)
	if err != nil {
		return "", err
	}
	if len(kubelet.command) == 0 {
		return "", fmt.Errorf("this machine has no %s; join it to a cluster first", kubeletUnit)
	}
	for _, variable := range kubelet.environment {
		if value, ok := strings.CutPrefix(variable, argumentsVariable+"="); ok && slices.Contains(kubelet.command, "$"+argumentsVariable) {
			return strings.TrimSuffix(value, kubeconfigFlag(through)), nil
		}
	}
	return "", fmt.Errorf("%s does not use $%s, as kubeadm's does; install by hand as docs/install.md says", kubeletUnit, argumentsVariable)
}

func kubeconfigIn(arguments string) (string, error) {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	path := flags.String("kubeconfig", "", "")
	if flags.Parse(strings.Fields(arguments)) != nil || !strings.HasPrefix(*path, "/") {
		return "", fmt.Errorf("kubelet's $%s has no --kubeconfig with a full path; move that flag there", argumentsVariable)
	}
	return *path, nil
}

// refuseForeignFiles keeps a first install from overwriting what someone set up by hand.
func (in *Installer) refuseForeignFiles(s *setup) error {
	for _, f := range slices.Concat(s.Service, s.Kubelet) {
		if in.record.Last == nil && exists(f.Path) {
			return fmt.Errorf("%s exists and is not from holdfast install; move it away", f.Path)
		}
	}
	return nil
}
