package command

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/admin"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

func newStatus() *cobra.Command {
	var o queryOptions
	return o.addFlags(&cobra.Command{
		Use:   "status",
		Short: "Show the link, the API servers, the cache, conflicts, certificates and peers",
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := askAndPrint(cmd, &o, http.MethodGet, admin.StatusPath, printStatus)
			return err
		},
	})
}

func since(state string, t time.Time, reason string) string {
	text := fmt.Sprintf("%s for %s, since %s", state, age(t), t.Format(time.RFC3339))
	if reason != "" {
		text += ": " + reason
	}
	return text
}

func printStatus(t table, s status.Status) {
	t.row("Version", s.Version)
	link := "offline"
	if s.Online {
		link = "online"
	}
	t.row("Link", since(link, s.Since, s.Reason))
	for _, server := range s.Servers {
		state := "unavailable"
		if server.Available {
			state = "available"
		}
		t.row("API server", server.Address+" "+since(state, server.Since, server.Reason))
	}
	c := s.Cache
	if c.Available {
		t.row("Cache", fmt.Sprintf("%s in %s and %s; %s on disk",
			counted(c.Objects, "object"), counted(c.Views, "view"), counted(c.Records, "record"), size(c.FileBytes)))
		t.row("Repairs", fmt.Sprintf("stale views %d, failed writes %d, damaged %d, drifted %d",
			c.StaleViews, c.FailedWrites, c.Damaged, c.Drifted))
		if c.OversizeViews > 0 {
			t.row("No room for", counted(c.OversizeViews, "view")+"; holdfast check names them")
		}
	} else {
		t.row("Cache", "none; nothing is served offline")
	}
	if c.Problem != "" {
		t.row("Cache problem", c.Problem)
	}
	for _, conflict := range s.Conflicts {
		text := fmt.Sprintf("%s, %s: %s not stored", conflict.Client, conflict.Resource, counted(int(conflict.Count), "list"))
		if !conflict.Active {
			text += " (resolved)"
		}
		t.row("Conflict", text)
	}
	if len(s.Conflicts) == 0 {
		t.row("Conflicts", "none")
	}
	for _, certificate := range s.Certificates {
		left := "expired"
		if until := time.Until(certificate.NotAfter); until > 0 {
			left = counted(int(until.Hours()/24), "day") + " left"
		}
		t.row("Certificate", fmt.Sprintf("%s: valid until %s (%s)",
			certificate.Kubeconfig, certificate.NotAfter.Format(time.RFC3339), left))
	}
	for _, plugin := range s.ExecPlugins {
		t.row("Exec plugin", plugin.Kubeconfig+": "+describePlugin(plugin))
	}
	for _, o := range s.Overrides {
		t.row("Override", fmt.Sprintf("configmap %s, for %s: %s", o.ConfigMap, age(o.Since), strings.Join(o.Keys, ", ")))
	}
	for _, held := range s.Held {
		t.row("Held", fmt.Sprintf("%s, for %s: %s, until %s",
			held.Pod, age(held.Since), strings.Join(held.Updates, " and "), held.Until))
	}
	if s.LocalLeases != nil {
		printLeases(t, *s.LocalLeases)
	}
	if s.Site != nil {
		printSite(t, *s.Site)
	}
}

func describePlugin(plugin status.ExecPlugin) string {
	switch {
	case plugin.Problem != "":
		return "gives no credential (" + plugin.Problem + ")"
	case !plugin.UserKnown:
		return "has given no credential yet"
	}
	return "its user is known"
}

func printSite(t table, site status.Site) {
	summary := counted(len(site.Peers), "peer") + "; listening on " + site.Listen
	if site.Label != "" {
		summary += "; by the label " + site.Label
	}
	t.row("Site", summary)
	if site.CertificateProblem != "" {
		t.row("Site problem", site.CertificateProblem)
	}
	if problem := site.LabelProblem; problem != nil {
		t.row("Site problem", problem.Reason+"; "+problem.Cure)
	}
	for _, peer := range site.Peers {
		detail := peer.Reason
		if peer.State == status.PeerConnected {
			detail = counted(peer.Pods, "pod")
			if !peer.Synced {
				detail += ", which the control plane may be wrong about"
			}
		}
		t.row("Peer", strings.TrimSpace(peer.Name+" "+peer.Address)+" "+since(string(peer.State), peer.Since, detail))
	}
}
