package check

import (
	"strings"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// checkSite gives only warnings: this node's own pods come back without its peers.
func (r *run) checkSite(site status.Site) {
	if site.CertificateProblem != "" {
		r.add(Warning, SitePeer, "site", site.CertificateProblem,
			"give the node's kubeconfig a client certificate from the cluster's CA, or set no site on this node")
	}
	if problem := site.LabelProblem; problem != nil {
		r.add(Warning, SiteLabel, "label "+site.Label, problem.Reason, problem.Cure)
	}
	for _, peer := range site.Peers {
		subject, reason := "peer "+strings.TrimSpace(peer.Name+" "+peer.Address), ""
		if peer.Reason != "" {
			reason = " (" + peer.Reason + ")"
		}
		switch peer.State {
		case status.PeerSilent:
			r.add(Warning, SitePeer, subject, "it is silent"+reason+", so offline its pods are left out of their Services",
				"bring that node or the LAN back; if it is gone for good, take it out of --site-peer, or delete its Node")
		case status.PeerUnknown:
			r.add(Warning, SitePeer, subject, "it has never reported"+reason+", so offline its pods are not followed",
				"run Holdfast there with this node in its site, and let the nodes reach each other's --site-listen")
		}
	}
}
