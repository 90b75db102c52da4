package metrics

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"

	"github.com/holdfast-edge/holdfast/pkg/internal/app/doctest"
	"github.com/holdfast-edge/holdfast/pkg/internal/util/status"
)

// gather returns Holdfast's own metrics, with one series of each at least.
func gather(t *testing.T, m *Metrics) []*dto.MetricFamily {
	t.Helper()
	m.Answered("cache", "get", 200, 0)
	m.Traffic("kubelet", "pods")
	m.Observe(func() State {
		return State{Status: status.Status{Servers: []status.Server{{}}, Conflicts: []status.Conflict{{}}, Certificates: []status.Certificate{{}}, Site: &status.Site{}, LocalLeases: &status.LocalLeases{}}}
	})
	families, err := m.registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(families, func(f *dto.MetricFamily) bool { return !strings.HasPrefix(f.GetName(), "holdfast_") })
}

func TestReference(t *testing.T) {
	var rows []string
	for _, family := range gather(t, New()) {
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, doctest.Code(label.GetName()))
		}
		rows = append(rows, doctest.Row(doctest.Code(family.GetName()), strings.ToLower(family.GetType().String()), strings.Join(labels, " "), family.GetHelp()))
	}
	doctest.Table(t, "docs/monitoring.md", []string{"Metric", "Type", "Labels", "Meaning"}, rows)
}

func TestAlertsAndDashboardNameOnlyMetricsThatExist(t *testing.T) {
	exists := map[string]bool{}
	for _, family := range gather(t, New()) {
		exists[family.GetName()] = true
		exists[family.GetName()+"_bucket"] = family.GetType() == dto.MetricType_HISTOGRAM
	}
	for _, file := range []string{"deploy/monitoring/alerts.yaml", "deploy/monitoring/dashboard.json"} {
		names := regexp.MustCompile(`holdfast_\w+`).FindAllString(doctest.Read(t, file), -1)
		if len(names) == 0 {
			t.Errorf("%s names no metric", file)
		}
		for _, name := range names {
			if !exists[name] {
				t.Errorf("%s names %s, which does not exist", file, name)
			}
		}
	}
}

func TestCallersCannotAddSeriesWithoutEnd(t *testing.T) {
	m := New()
	for i := range 3 * maxSeries {
		m.Traffic(fmt.Sprint("client-", i), "pods")
	}
	families := gather(t, m)
	i := slices.IndexFunc(families, func(f *dto.MetricFamily) bool { return f.GetName() == "holdfast_relayed_bytes_total" })
	if got, want := len(families[i].GetMetric()), 2*(maxSeries+1); got != want {
		t.Fatalf("there are %d series, want %d", got, want)
	}
}
