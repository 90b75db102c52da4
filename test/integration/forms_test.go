package integration

import (
	"net/http"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// columns returns a Table's column names, and its cells but for the Age, which moves.
func (r *response) columns() (names []string, rows [][]any) {
	r.t.Helper()
	var table metav1.Table
	r.wantField("Table", "kind").into(&table)
	rows = make([][]any, len(table.Rows))
	for i, column := range table.ColumnDefinitions {
		names = append(names, column.Name)
		for j, row := range table.Rows {
			if column.Name != "Age" {
				rows[j] = append(rows[j], row.Cells[i])
			}
		}
	}
	return names, rows
}

func (f *fixture) wantUpstreamsTable(path string) {
	f.t.Helper()
	gotNames, gotRows := f.wantCurrent(f.operator.accepting(asTable), path).columns()
	wantNames, wantRows := f.direct.accepting(asTable).get(path).columns()
	wantEqual(f.t, "the columns of "+path, gotNames, wantNames)
	wantEqual(f.t, "the cells of "+path, gotRows, wantRows)
}

func TestEachFormIsKeptApart(t *testing.T) {
	t.Parallel()
	whole, metadata := asProtobuf, asJSON+toMetadataList
	inParallel(t, map[string][]string{
		"whole first": {whole, metadata, asTable},
		"whole last":  {asTable, metadata, whole},
	}, func(t *testing.T, order []string) {
		f := start(t)
		narrower, _ := f.twoSelectors()
		for _, accept := range order {
			f.operator.accepting(accept).warm(f.configMaps())
		}
		f.cut()
		f.restart()
		f.wantCurrent(f.operator.accepting(whole), f.configMaps())
		f.wantCurrent(f.operator.accepting(metadata), f.configMaps())
		for _, path := range []string{f.configMaps(), narrower, f.configMap("one")} {
			f.wantUpstreamsTable(path)
		}
	})
}

func TestLesserFormsNeverStandInForWholeObjects(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.operator.accepting(asProtobuf + toMetadataList).warm(f.configMaps())
	f.operator.accepting(asJSON + toMetadata).warm(f.configMap("a"))
	f.operator.accepting(asTable).warm(f.configMaps())
	f.cut()
	f.operator.get(f.configMaps()).wantRefused()
	f.operator.get(f.configMap("a")).wantRefused()
	f.wantCurrent(f.operator.accepting(asJSON+toMetadata), f.configMap("a"))
}

func TestTableFallsBackToNameAndAge(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	custom := f.addMice("a").in("v1", f.ns)
	f.operator.warm(custom)
	f.operator.accepting(asProtobuf + toMetadataList).warm(f.configMaps())
	f.cut()
	for _, path := range []string{f.configMaps(), f.configMap("a"), custom, custom + "/a", query(custom, "includeObject", "Object")} {
		names, rows := f.wantCurrent(f.operator.accepting(asTable), path).columns()
		wantEqual(t, "the columns", names, []string{"Name", "Age"})
		wantEqual(t, "the cells", rows, [][]any{{"a"}})
	}
}

func TestUnacceptableTypeIsNeverAnswered(t *testing.T) {
	t.Parallel()
	f := startWarm(t)
	custom := f.addMice("jerry").in("v1", f.ns)
	f.operator.warm(custom)
	f.cut()
	for path, accept := range map[string]string{f.configMaps(): "text/html", custom: asProtobuf, custom + "/absent": asProtobuf} {
		f.direct.accepting(accept).get(path).want(http.StatusNotAcceptable)
		if got := f.operator.accepting(accept).get(path); got.code != http.StatusNotAcceptable {
			got.wantRefused()
		}
	}
}

func TestCBORIsSteeredAway(t *testing.T) {
	t.Parallel()
	f := prepare(t, shared)
	// Only some releases can serve CBOR, so look at what upstream is asked for.
	asked := make(chan string, 16)
	f.tamper("/configmaps", func(r *http.Response) error {
		asked <- r.Request.Header.Get("Accept")
		return nil
	})
	f.boot().putAll("a")
	c := f.operator.accepting("application/cbor," + asJSON + ";q=0.9")
	online := c.warm(f.configMaps())
	wantEqual(t, "Accept", <-asked, asJSON+";q=0.9")
	f.cut()
	c.cached(f.configMaps()).wantSameAs(online)
}
