package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// State is what is read at each scrape.
type State struct {
	Status         status.Status
	Sent, Received int64
	Written        int64
	// OldestView is the age of the least recently confirmed view that is being watched or read.
	OldestView time.Duration
	// CheckErrors and CheckWarnings count what holdfast check would print.
	CheckErrors, CheckWarnings int
}

// Observe registers the metrics that are read from the state.
func (m *Metrics) Observe(read func() State) { m.registry.MustRegister(stateCollector(read)) }

type stateCollector func() State

// Describe names no metric, which makes this an unchecked collector: its series depend on the state.
func (stateCollector) Describe(chan<- *prometheus.Desc) {}

func (read stateCollector) Collect(out chan<- prometheus.Metric) {
	emitter := func(kind prometheus.ValueType) func(string, string, float64, ...string) {
		return func(name, help string, value float64, labelPairs ...string) {
			labels := prometheus.Labels{}
			for i := 0; i < len(labelPairs); i += 2 {
				labels[labelPairs[i]] = labelPairs[i+1]
			}
			desc := prometheus.NewDesc("holdfast_"+name, help, nil, labels)
			if metric, err := prometheus.NewConstMetric(desc, kind, value); err == nil {
				out <- metric
			}
		}
	}
	gauge, counter := emitter(prometheus.GaugeValue), emitter(prometheus.CounterValue)
	state := read()
	s := state.Status

	gauge("build_info", "The version of Holdfast.", 1, "version", s.Version)
	gauge("online", "1 while an API server is available.", oneIf(s.Online))
	for _, server := range s.Servers {
		gauge("server_available", "1 while this API server is available.", oneIf(server.Available), "server", server.Address)
	}
	const linkHelp = "Bytes on the connections to the API servers, with TLS and Holdfast's own requests."
	counter("link_bytes_total", linkHelp, float64(state.Sent), "direction", "sent")
	counter("link_bytes_total", linkHelp, float64(state.Received), "direction", "received")

	gauge("cache_available", "0 while Holdfast relays without a cache.", oneIf(s.Cache.Available))
	gauge("cache_views", "Stored lists.", float64(s.Cache.Views))
	gauge("cache_objects", "Stored objects.", float64(s.Cache.Objects))
	gauge("cache_file_bytes", "The size of cache.db.", float64(s.Cache.FileBytes))
	gauge("cache_stale_views", "Views that wait for a new snapshot.", float64(s.Cache.StaleViews))
	gauge("cache_oversize_views", "Views that do not fit the cache, and so are missing or out of date.",
		float64(s.Cache.OversizeViews))
	gauge("cache_oldest_view_age_seconds", "Time since upstream confirmed the oldest view that is in use.",
		state.OldestView.Seconds())
	counter("cache_written_bytes_total", "Bytes written to cache.db.", float64(state.Written))
	counter("cache_failed_writes_total", "Writes that failed, or were dropped because the disk was too slow.",
		float64(s.Cache.FailedWrites))
	counter("cache_damaged_total", "Values, views and files that failed verification.", float64(s.Cache.Damaged))
	counter("cache_drift_total", "Watched views that were found to differ from upstream.", float64(s.Cache.Drifted))

	const checkHelp = "Problems that holdfast check finds. With an error, the node could not reboot offline."
	gauge("check_problems", checkHelp, float64(state.CheckErrors), "severity", "error")
	gauge("check_problems", checkHelp, float64(state.CheckWarnings), "severity", "warning")

	gauge("held_pods", "Pods whose kubelet has not yet been told of an update.", float64(s.HeldPods))
	gauge("overridden_configmaps", "ConfigMaps of which kubelet is shown other values than upstream's.",
		float64(s.OverriddenConfigMaps))

	for _, conflict := range s.Conflicts {
		counter("list_conflicts_total", "Lists that were relayed but not stored, because of a conflict.",
			float64(conflict.Count), "client", conflict.Client, "resource", conflict.Resource)
	}
	for _, certificate := range s.Certificates {
		gauge("certificate_expiry_timestamp_seconds", "When a client certificate that Holdfast uses expires.",
			float64(certificate.NotAfter.Unix()), "kubeconfig", certificate.Kubeconfig)
	}
	if l := s.LocalLeases; l != nil {
		const help = "Declared Leases in use: eligible to be written offline, local since they have been, or ineligible."
		gauge("local_leases", help, float64(l.Eligible), "state", string(status.LeaseEligible))
		gauge("local_leases", help, float64(l.Local), "state", string(status.LeaseLocal))
		gauge("local_leases", help, float64(l.Ineligible), "state", string(status.LeaseIneligible))
	}
	if s.Site == nil {
		return
	}
	peers := map[status.PeerState]float64{status.PeerConnected: 0, status.PeerSilent: 0, status.PeerUnknown: 0}
	for _, peer := range s.Site.Peers {
		peers[peer.State]++
	}
	for state, count := range peers {
		gauge("site_peers", "The site's other nodes: connected, silent, or unknown if they have never reported.",
			count, "state", string(state))
	}
	gauge("site_label_failing", "1 while the Nodes that share the site's label cannot be found.",
		oneIf(s.Site.LabelProblem != nil))
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
