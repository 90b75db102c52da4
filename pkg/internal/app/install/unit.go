package install

import (
	_ "embed"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/config"
)

// serviceUnit is a copy of deploy/systemd/holdfast.service, which go:embed cannot reach.
//
//go:embed holdfast.service
var serviceUnit string

func serviceDropIn(program, settings string, c *config.Config) string {
	text := generated + fmt.Sprintf(`[Unit]
RequiresMountsFor=%[1]s %[3]s

[Service]
ExecStart=
ExecStart=%[1]s serve --config %[2]s
ReadWritePaths=%[3]s
`, quote(program), quote(settings), quote(c.StateDir))
	if c.StateDir != config.DefaultStateDir {
		// An empty value keeps systemd from creating the default folder.
		text += "StateDirectory=\n"
	}
	if c.PodAccess {
		text += "CapabilityBoundingSet=CAP_NET_ADMIN\nRestrictAddressFamilies=AF_NETLINK\n"
	}
	if c.SiteCAFile != "" {
		text += "\n[Unit]\nRequiresMountsFor=" + quote(c.SiteCAFile) + "\n"
	}
	return text
}

// kubeletDropIn has Wants, not Requires, so that a restart of Holdfast leaves kubelet running.
func kubeletDropIn(arguments string) string {
	return generated + fmt.Sprintf(`[Unit]
Wants=%[1]s
After=%[1]s

[Service]
Environment=%[2]s
`, holdfastUnit, quote(argumentsVariable+"="+arguments))
}

// quote makes text one word of a unit file, and escapes the % that would start a specifier.
func quote(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, `%`, `%%`).Replace(text) + `"`
}

// checkUnitText refuses text that quote cannot make safe, such as a newline.
func checkUnitText(text string) error {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return fmt.Errorf("%q cannot go into a systemd unit; use only printable UTF-8", text)
	}
	return nil
}
