package install

import (
	"slices"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/execplugin"
	"github.com/holdfast-edge/holdfast/pkg/internal/upstream/kubeconfig"
)

// pluginRights open the service's sandbox as far as exec plugins commonly need: settings in root's home, a TPM, a
// runtime that compiles or sets its own limits, and kubelet's folder for a certificate that they keep.
const pluginRights = `
# For exec credential plugins.
[Service]
ProtectHome=read-only
PrivateDevices=no
MemoryDenyWriteExecute=no
SystemCallFilter=@resources
RestrictAddressFamilies=AF_NETLINK
ReadWritePaths=-/var/lib/kubelet/pki
Environment=HOME=/root
`

// pluginSettings returns the part of the service's drop-in that lets it run the kubeconfigs' plugins, if there are any.
// They get the variables of kubelet's unit, where they have run so far.
func pluginSettings(node *kubeconfig.File, c *config.Config, kubelet service) string {
	hasPlugin := func(path string) bool {
		f, err := kubeconfig.Load(path, "")
		return err == nil && execplugin.IsUsedBy(f)
	}
	if !execplugin.IsUsedBy(node) && !slices.ContainsFunc(c.ClientKubeconfigs, hasPlugin) {
		return ""
	}
	var text strings.Builder
	text.WriteString(pluginRights)
	for _, variable := range kubelet.environment {
		name, _, _ := strings.Cut(variable, "=")
		// These would tune Holdfast itself.
		isForGo := slices.Contains([]string{"GOGC", "GOMEMLIMIT", "GOMAXPROCS", "GODEBUG"}, name)
		if !strings.HasPrefix(name, "KUBELET_") && !isForGo && checkUnitText(variable) == nil {
			text.WriteString("Environment=" + quote(variable) + "\n")
		}
	}
	return text.String()
}
