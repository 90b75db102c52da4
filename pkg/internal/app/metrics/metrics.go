// Package metrics defines every metric. No name may change, since they are released, and no label may hold the name
// of an object or take an unbounded number of values.
package metrics

import (
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// maxSeries bounds the pairs of client and resource, which callers choose. Later ones count as "other".
const maxSeries = 256

// Metrics holds the registry.
type Metrics struct {
	registry *prometheus.Registry
	requests *prometheus.CounterVec
	latency  *prometheus.HistogramVec
	relayed  *prometheus.CounterVec

	mu     sync.Mutex
	series map[[2]string]traffic
}

// traffic counts the body bytes of one client and resource.
type traffic struct{ sent, received prometheus.Counter }

// New registers the metrics that the proxy updates.
func New() *Metrics {
	m := &Metrics{
		registry: prometheus.NewRegistry(),
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_requests_total", Help: "Requests answered, by who gave the answer.",
		}, []string{"source", "verb", "code"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "holdfast_request_duration_seconds", Help: "Time from a request to its response headers.",
			Buckets: []float64{.001, .005, .025, .1, .25, .5, 1, 2.5, 5, 15},
		}, []string{"source"}),
		relayed: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "holdfast_relayed_bytes_total", Help: "Body bytes that crossed the link for clients.",
		}, []string{"client", "resource", "direction"}),
		series: map[[2]string]traffic{},
	}
	m.registry.MustRegister(m.requests, m.latency, m.relayed,
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// Answered counts a request whose response has begun.
func (m *Metrics) Answered(source, verb string, code int, after time.Duration) {
	m.requests.WithLabelValues(source, verb, strconv.Itoa(code)).Inc()
	m.latency.WithLabelValues(source).Observe(after.Seconds())
}

// Traffic returns the counters of a client and a resource.
func (m *Metrics) Traffic(client, resource string) (sent, received prometheus.Counter) {
	key := [2]string{client, resource}
	m.mu.Lock()
	defer m.mu.Unlock()
	counters, ok := m.series[key]
	if !ok && len(m.series) >= maxSeries {
		key = [2]string{"other", "other"}
		counters, ok = m.series[key]
	}
	if !ok {
		counters.sent = m.relayed.WithLabelValues(key[0], key[1], "sent")
		counters.received = m.relayed.WithLabelValues(key[0], key[1], "received")
		m.series[key] = counters
	}
	return counters.sent, counters.received
}
