package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/daemon"
	"github.com/holdfast-edge/holdfast/pkg/internal/app/pki"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/rewrite"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/toggle"
)

// generated is the first line of each file whose content depends on the settings.
const generated = "# Written by holdfast install. To change it, edit " + ConfigFile + " and install again.\n"

// plan works out the setup from kubelet's unit, its kubeconfig and the operator's settings. It changes nothing.
func (in *Installer) plan(ctx context.Context) (*setup, error) {
	p := in.paths
	s := &setup{Through: file{Path: p.home("kubelet.conf"), Mode: 0o600}}
	kubelet, err := in.describeKubelet(ctx)
	if err != nil {
		return nil, err
	}
	arguments, err := kubeletArguments(kubelet, s.Through.Path)
	if err != nil {
		return nil, err
	}
	s.Direct, err = kubeconfigIn(arguments)
	if err != nil {
		return nil, err
	}
	c, err := in.settings(s.Direct)
	if err != nil {
		return nil, err
	}
	// Only a first install turns pod access on by default. An upgrade keeps what the first install chose.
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
	// Holdfast must hold the certificate that kubelet presents, and kubelet prefers its rotating one to an inline one.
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
	siteCA, err := planSiteCA(p, c)
	if err != nil {
		return nil, c.FieldError("site-ca-file", "siteCAFile", err)
	}
	s.Service = append(s.Service, siteCA...)
	s.Version, err = digestOfFile(in.program)
	if err != nil {
		return nil, err
	}
	on, _ := toggle.Select(c.Rewrites, rewrite.Names) // The settings have been validated.
	s.StateDir, s.KubeProxy = c.StateDir, on[rewrite.KubeProxyConfig]
	if c.PodAccess {
		s.PodAddress = netip.MustParseAddrPort(c.PodAccessAddress).Addr()
	}

	forPlugins := pluginSettings(original, c, kubelet)
	if execplugin.IsUsedBy(original) {
		if original, err = pki.WithLocalCertificate(c.StateDir, original); err != nil {
			return nil, err
		}
	}
	through, throughErr := original.Through("https://"+c.Listen, pki.CertificatePath(c.StateDir), nil)
	settings, settingsErr := yaml.Marshal(c)
	if err := errors.Join(throughErr, settingsErr, checkUnitText(c.StateDir), checkUnitText(arguments)); err != nil {
		return nil, err
	}
	s.Through.Content = generated + string(through)
	s.Service = append(s.Service, serviceFiles(p, s, c, settings, forPlugins)...)
	dropIn := kubeletDropIn(arguments + kubeconfigFlag(s.Through.Path))
	s.Kubelet = []file{{Path: p.systemd(kubeletUnit+".d", "90-holdfast.conf"), Content: dropIn, Mode: 0o644}}
	return s, nil
}

// serviceFiles returns the files of holdfast.service. The link that enables it comes last.
func serviceFiles(p paths, s *setup, c *config.Config, settings []byte, forPlugins string) []file {
	program, settingsFile := p.home("bin/holdfast"), p.join(SettingsFile)
	dropIn := serviceDropIn(program, settingsFile, c) + forPlugins
	return []file{
		{Path: program, Link: p.version(s.Version)},
		// kubelet's new kubeconfig is written with the service, so that it can be tried before kubelet gets it.
		s.Through,
		{Path: settingsFile, Content: generated + string(settings), Mode: 0o600},
		{Path: p.systemd(holdfastUnit+".d", "10-install.conf"), Content: dropIn, Mode: 0o644},
		{Path: p.systemd(holdfastUnit), Content: serviceUnit, Mode: 0o644},
		{Path: p.systemd("multi-user.target.wants", holdfastUnit), Link: p.systemd(holdfastUnit)},
	}
}

// serialize returns a kubeconfig with only the cluster and the user of f.
func serialize(f *kubeconfig.File) ([]byte, error) {
	return clientcmd.Write(api.Config{
		Clusters:       map[string]*api.Cluster{"upstream": f.Cluster},
		AuthInfos:      map[string]*api.AuthInfo{"node": f.User},
		Contexts:       map[string]*api.Context{f.Context: {Cluster: "upstream", AuthInfo: "node"}},
		CurrentContext: f.Context,
	})
}

// settings reads and validates the operator's file, if there is one. The service runs from a copy of the result, so
// that a later mistake in that file cannot stop it at the next boot.
func (in *Installer) settings(direct string) (*config.Config, error) {
	path := in.paths.join(ConfigFile)
	if !exists(path) {
		path = ""
	}
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	config.Default().AddFlags(flags)
	// The file is loaded twice, because the --kubeconfig flag would hide another kubeconfig that the file names.
	if c, err := daemon.LoadConfig(path, flags); err == nil && c.Kubeconfig != direct {
		return nil, fmt.Errorf("config %s: kubeconfig: kubelet uses %s, and Holdfast must use the same; remove the key",
			path, direct)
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

// refuseForeignFiles keeps a first install from overwriting what someone set up by hand.
func (in *Installer) refuseForeignFiles(s *setup) error {
	for _, f := range slices.Concat(s.Service, s.Kubelet) {
		if in.record.Last == nil && exists(f.Path) {
			return fmt.Errorf("%s exists and is not from holdfast install; move it away", f.Path)
		}
	}
	return nil
}
