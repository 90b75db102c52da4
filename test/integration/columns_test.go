package integration

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// printedTable is a Table without its objects and the descriptions of its columns.
type printedTable struct {
	Columns []metav1.TableColumnDefinition
	Rows    []metav1.TableRow
}

func (r *response) printedTable() printedTable {
	r.t.Helper()
	var table metav1.Table
	r.want(http.StatusOK).into(&table)
	for i := range table.ColumnDefinitions {
		table.ColumnDefinitions[i].Description = ""
	}
	for i := range table.Rows {
		table.Rows[i].Object = runtime.RawExtension{}
	}
	return printedTable{table.ColumnDefinitions, table.Rows}
}

// printerChanges are the cells that Holdfast prints as the newest release does, and an older one in another way.
var printerChanges = []struct {
	// lastSeen is the newest minor release that was seen to print the old way.
	lastSeen       uint
	plural, column string
	// old and current match the two cells.
	old, current string
}{
	{34, "nodes", "Kernel-Version", `\S+`, `\S+ \(arm64\)`},
	// One container has completed, and another has failed.
	{34, "pods", "Status", `Completed|NotReady`, `OOMKilled|Signal:9|ExitCode:137`},
	// The pod has ended, and is being deleted.
	{30, "pods", "Status", `Terminating`, `.+`},
}

// asNewest brings what an older API server printed up to date, where the difference from got is a known one.
func (table printedTable) asNewest(minor uint, plural string, got printedTable) printedTable {
	// ServiceAccounts had one more column.
	if i := slices.IndexFunc(table.Columns, func(c metav1.TableColumnDefinition) bool { return c.Name == "Secrets" }); i >= 0 && minor <= 34 {
		table.Columns = slices.Delete(table.Columns, i, i+1)
		for j, row := range table.Rows {
			table.Rows[j].Cells = slices.Delete(row.Cells, i, i+1)
		}
	}
	if !slices.Equal(table.Columns, got.Columns) || len(table.Rows) != len(got.Rows) {
		return table
	}
	for _, change := range printerChanges {
		if minor > change.lastSeen || plural != change.plural {
			continue
		}
		i := slices.IndexFunc(table.Columns, func(c metav1.TableColumnDefinition) bool { return c.Name == change.column })
		old, current := regexp.MustCompile("^(?:"+change.old+")$"), regexp.MustCompile("^(?:"+change.current+")$")
		for j, row := range table.Rows {
			if cell := got.Rows[j].Cells[i]; old.MatchString(fmt.Sprint(row.Cells[i])) && current.MatchString(fmt.Sprint(cell)) {
				row.Cells[i] = cell
			}
		}
	}
	return table
}

// addPrinted makes a resource's objects, and leaves some of them Terminating.
func (f *fixture) addPrinted(d dice, minor uint, r printedResource) {
	f.t.Helper()
	for i := range r.count {
		object := r.build(d)
		if job, ok := object.(*batchv1.Job); ok && minor <= 30 {
			// There this condition is only for a Job with a success policy.
			job.Status.Conditions = slices.DeleteFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool { return c.Type == batchv1.JobSuccessCriteriaMet })
		}
		object.SetGenerateName(fmt.Sprintf("object-%03d-", i))
		object.SetFinalizers([]string{"example.com/keep"})
		path := r.path(metav1.NamespaceDefault)
		path += "/" + f.create(path, object).object().GetName()
		fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
		check(f.t, err)
		if status, ok := fields["status"]; ok {
			patch, err := json.Marshal(map[string]any{"status": status})
			check(f.t, err)
			f.direct.patch(path+"/status", string(patch)).want(http.StatusOK)
		}
		if d.oneIn(5) {
			f.direct.delete(path).want(http.StatusOK)
		}
	}
}

// Not parallel: it starts a cluster, in which nothing may change.
func TestOfflineTablesEqualTheAPIServers(t *testing.T) {
	f, d, minor := startAlone(t), newDice(t, 0), minorVersion(t)
	f.create("/api/v1/namespaces/default/serviceaccounts", &corev1.ServiceAccount{ObjectMeta: named("default")})
	resources := printedResources()
	for _, r := range resources {
		f.addPrinted(d, minor, r)
	}
	// Objects that are too much alike would prove little.
	wantWords(t, string(f.direct.accepting(asTable).get("/api/v1/pods?includeObject=None").body),
		`"Running"`, `"Completed"`, `"Terminating"`, `"Unknown"`, `"CrashLoopBackOff"`, `"Init:0/`, `"Init:CrashLoopBackOff"`, `d ago)"`)
	for _, encoding := range []string{asJSON, asProtobuf} {
		for _, r := range resources {
			f.operator.accepting(encoding).warm(r.path(metav1.NamespaceDefault))
		}
		f.cut()
		for _, r := range resources {
			list := r.path(metav1.NamespaceDefault)
			names := f.direct.get(list).names()
			for _, path := range []string{list, list + "/" + pick(d, names...)} {
				f.wantPrintedAsUpstream(minor, r.plural, path)
			}
		}
		f.reconnect()
	}
}

func (f *fixture) wantPrintedAsUpstream(minor uint, plural, path string) {
	f.t.Helper()
	path = query(path, "includeObject", "None")
	before := f.direct.accepting(asTable).get(path).printedTable()
	got := f.operator.accepting(asTable).cached(path).printedTable()
	after := f.direct.accepting(asTable).get(path).printedTable()
	before, after = before.asNewest(minor, plural, got), after.asNewest(minor, plural, got)
	wantEqual(f.t, "the columns of "+path, got.Columns, before.Columns)
	wantEqual(f.t, "the number of rows of "+path, len(got.Rows), len(before.Rows))
	for i, row := range got.Rows {
		want := before.Rows[i]
		for j, cell := range row.Cells {
			if isAgeBetween(want.Cells[j], cell, after.Rows[i].Cells[j]) {
				want.Cells[j] = cell
			}
		}
		if equal("", row, want) != nil {
			f.t.Errorf("a row of %s differs:\nwant %#v %v\n got %#v %v", path, want.Cells, want.Conditions, row.Cells, row.Conditions)
		}
	}
}

// isAgeBetween allows for the time that passes between three requests.
func isAgeBetween(first, second, third any) bool {
	var ages []time.Duration
	for _, cell := range []any{first, second, third} {
		text, _ := cell.(string)
		if age, err := time.ParseDuration(text); err == nil {
			ages = append(ages, age)
		}
	}
	return len(ages) == 3 && slices.IsSorted(ages)
}

func TestNewerObjectsWinOverAStoredTable(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.putAll("a")
	f.operator.accepting(asTable).warm(f.configMaps())
	f.putAll("b")
	f.operator.accepting(asProtobuf).warm(f.configMaps())
	f.putAll("c")
	f.operator.accepting(asProtobuf + toMetadataList).warm(f.configMaps())
	f.cut()
	names, rows := f.operator.accepting(asTable).cached(f.configMaps()).columns()
	wantEqual(t, "the columns", names, []string{"Name", "Data", "Age"})
	wantEqual(t, "the cells", rows, [][]any{{"a", int64(1)}, {"b", int64(1)}})
}

// kubelet stores whole pods, and nobody has asked for a Table before the link fails.
func TestKubectlPrintsStoredPods(t *testing.T) {
	t.Parallel()
	f := start(t)
	f.addPod("app", "secret")
	f.direct.patch(f.path("pods", "app", "status"), `{"status": {"phase": "Running", "podIP": "10.0.0.7", "containerStatuses":
		[{"name": "main", "restartCount": 3, "state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}}`).want(http.StatusOK)
	f.node.accepting(asProtobuf).warm(f.nodePods())
	local, get := f.localKubeconfig(f.nodeKubeconfig()), "get pods -A -o wide --field-selector spec.nodeName="+f.ns
	want := f.kubectl(f.nodeKubeconfig(), get).wantSuccess(t)
	wantWords(t, want, "0/1", "CrashLoopBackOff", "10.0.0.7")
	want = ages.ReplaceAllString(want, " AGE ")
	var got outcome
	f.cutOnceStored(func() error {
		got = f.kubectl(local, get)
		if got.err == nil && !strings.Contains(got.stderr, "Warning:") {
			t.Fatalf("the answer is not from the cache: %v", got)
		}
		return got.err
	})
	wantEqual(t, "kubectl "+get, ages.ReplaceAllString(got.stdout, " AGE "), want)

	watch := f.kubectlCommand(local, get+" -w")
	out, err := watch.StdoutPipe()
	check(t, err)
	check(t, watch.Start())
	lines := bufio.NewScanner(out)
	for line := range strings.Lines(want) {
		if !lines.Scan() {
			t.Fatalf("kubectl ended with %v before it printed %q", watch.Wait(), line)
		}
		wantEqual(t, "a line of kubectl "+get+" -w", ages.ReplaceAllString(lines.Text()+"\n", " AGE "), line)
	}
	f.reconnect()
	for lines.Scan() {
	}
	check(t, watch.Wait())
}
