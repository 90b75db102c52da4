package install

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/textfile"
)

// hiddenFolders are those that ProtectHome and PrivateTmp keep from the service.
var hiddenFolders = []string{"/home", "/root", "/run/user", "/tmp", "/var/tmp"}

// planSiteCA sees to it that the service can read the site's CA. A file in the config file's folder is copied, as the
// settings are, and c is pointed at the copy: under the DaemonSet, that folder exists only in the pod.
func planSiteCA(p paths, c *config.Config) ([]file, error) {
	isUnder := func(folder string) bool { return strings.HasPrefix(filepath.Clean(c.SiteCAFile), p.join(folder)+"/") }
	configFolder := filepath.Dir(ConfigFile)
	if isUnder(configFolder) {
		bundle, err := textfile.Read(c.SiteCAFile)
		c.SiteCAFile = p.siteCACopy()
		return []file{{Path: c.SiteCAFile, Content: string(bundle), Mode: 0o600}}, err
	}
	for _, folder := range hiddenFolders {
		if isUnder(folder) {
			return nil, fmt.Errorf("the service cannot see %s; move %q to %s", folder, c.SiteCAFile, configFolder)
		}
	}
	return nil, checkUnitText(c.SiteCAFile)
}
