package command

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/node/check"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// The exit codes of holdfast check.
const (
	errNotReady ExitCodeError = 2
	errWarnings ExitCodeError = 3
)

func newCheck() *cobra.Command {
	var o queryOptions
	return o.addFlags(&cobra.Command{
		Use:   "check",
		Short: "Say whether this node could reboot offline right now",
		Long: "Say whether this node could reboot offline right now, with one line for each problem.\n\n" +
			"The exit code is 0 for no problem, 2 for errors, 3 for warnings only, and 1 if Holdfast\ncould not be asked.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			result, err := askAndPrint(cmd, &o, http.MethodGet, admin.CheckPath, printCheck)
			switch {
			case err != nil:
				return err
			case !result.Ready:
				return errNotReady
			case len(result.Problems) > 0:
				return errWarnings
			}
			return nil
		},
	})
}

func printCheck(t table, r check.Report) {
	for _, p := range r.Problems {
		t.row(string(p.Severity), string(p.Code), fmt.Sprintf("%s: %s. Cure: %s.", p.Subject, p.Message, p.Cure))
	}
	verdict := "could"
	if !r.Ready {
		verdict = "could NOT"
	}
	summary := fmt.Sprintf("Node %s %s reboot offline: %s, %s, %s", r.Node, verdict,
		counted(r.Pods, "pod"), counted(r.Count(check.Error), "error"), counted(r.Count(check.Warning), "warning"))
	if r.CertificateDays != nil {
		summary += ", " + counted(max(0, *r.CertificateDays), "day") + " left on its certificate"
	}
	if r.Outage != nil {
		summary += fmt.Sprintf(". The link is down: %s (%s)", cmp.Or(causes[r.Outage.Cause], "it fails"), r.Outage.Reason)
	}
	t.row(summary + ".")
}

// causes says in words why the link is down.
var causes = map[status.Cause]string{
	status.CauseDNS:     "DNS does not resolve the API server's name",
	status.CauseRefusal: "connections are refused or reset",
	status.CauseNoRoute: "there is no route to the API server",
	status.CauseSilence: "packets go unanswered",
	status.CauseTLS:     "the TLS handshake fails",
	status.CauseCertificate: "the server's certificate is not trusted; " +
		"look at this node's clock, its CA, and for a captive portal",
	status.CausePortal:   "a captive portal answers",
	status.CauseNotReady: "the API server is not ready",
}
