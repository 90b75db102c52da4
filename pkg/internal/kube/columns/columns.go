// Package columns gives the columns and cells that the API server prints in a Table, for the common built-in kinds.
// Where releases differ it follows the one that Holdfast's libraries are from. Columns have no descriptions.
//
// It does no I/O, and holds nothing in memory between calls.
package columns

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/holdfast-edge/holdfast/pkg/internal/kube/scheme"
	"github.com/holdfast-edge/holdfast/pkg/internal/kube/wire"
)

// What a cell says in place of a value.
const (
	none    = "<none>"
	unknown = "<unknown>"
	unset   = "<unset>"
)

// Printer makes the rows of one kind's Table.
type Printer struct {
	Columns []metav1.TableColumnDefinition
	// Row returns an object's cells and conditions, without the object itself.
	Row func(wire.Item) (metav1.TableRow, error)
}

var printers = map[wire.Type]func() Printer{
	{APIVersion: "v1", Kind: "ConfigMap"}:                      configMaps,
	{APIVersion: "v1", Kind: "Endpoints"}:                      endpoints,
	{APIVersion: "v1", Kind: "Event"}:                          coreEvents,
	{APIVersion: "v1", Kind: "Namespace"}:                      namespaces,
	{APIVersion: "v1", Kind: "Node"}:                           nodes,
	{APIVersion: "v1", Kind: "PersistentVolume"}:               persistentVolumes,
	{APIVersion: "v1", Kind: "PersistentVolumeClaim"}:          persistentVolumeClaims,
	{APIVersion: "v1", Kind: "Pod"}:                            pods,
	{APIVersion: "v1", Kind: "Secret"}:                         secrets,
	{APIVersion: "v1", Kind: "Service"}:                        services,
	{APIVersion: "v1", Kind: "ServiceAccount"}:                 NameAndAge,
	{APIVersion: "apps/v1", Kind: "DaemonSet"}:                 daemonSets,
	{APIVersion: "apps/v1", Kind: "Deployment"}:                deployments,
	{APIVersion: "apps/v1", Kind: "ReplicaSet"}:                replicaSets,
	{APIVersion: "apps/v1", Kind: "StatefulSet"}:               statefulSets,
	{APIVersion: "batch/v1", Kind: "Job"}:                      jobs,
	{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"}:      leases,
	{APIVersion: "discovery.k8s.io/v1", Kind: "EndpointSlice"}: endpointSlices,
	{APIVersion: "events.k8s.io/v1", Kind: "Event"}:            events,
}

// Has reports whether the kind's own columns are known.
func Has(t wire.Type) bool { return printers[t] != nil }

// For returns the printer of a kind's whole objects, which is NameAndAge unless its own columns are known.
func For(t wire.Type) Printer {
	if !Has(t) {
		return NameAndAge()
	}
	return printers[t]()
}

// NameAndAge prints any object, or its metadata alone.
func NameAndAge() Printer {
	return Printer{Columns: []column{name(), text("Age")}, Row: func(item wire.Item) (metav1.TableRow, error) {
		meta, err := item.ObjectMeta()
		if err != nil {
			return metav1.TableRow{}, err
		}
		return row(meta.Name, since(meta.CreationTimestamp.Time)), nil
	}}
}

// printerOf returns a Printer that decodes each item as a T for rowOf.
func printerOf[T any, P interface {
	*T
	scheme.Message
}](columns []column, rowOf func(P) metav1.TableRow) Printer {
	return Printer{Columns: columns, Row: func(item wire.Item) (metav1.TableRow, error) {
		object := P(new(T))
		if err := scheme.Decode(item, object); err != nil {
			return metav1.TableRow{}, err
		}
		return rowOf(object), nil
	}}
}

type column = metav1.TableColumnDefinition

func name() column { return column{Name: "Name", Type: "string", Format: "name"} }

// text is also the type that the API server declares for some columns whose cells are numbers.
func text(title string) column    { return column{Name: title, Type: "string"} }
func integer(title string) column { return column{Name: title, Type: "integer"} }

// wide is a column that kubectl shows only with -o wide.
func wide(title string) column { return column{Name: title, Type: "string", Priority: 1} }

func row(cells ...any) metav1.TableRow { return metav1.TableRow{Cells: cells} }

func age(object metav1.Object) string { return since(object.GetCreationTimestamp().Time) }

func since(t time.Time) string {
	if t.IsZero() {
		return unknown
	}
	return duration.HumanDuration(time.Since(t))
}

func ratio[N int | int32](part, whole N) string { return fmt.Sprintf("%d/%d", part, whole) }

// join lists values, or gives ifEmpty.
func join(values []string, ifEmpty string) string { return cmp.Or(strings.Join(values, ","), ifEmpty) }
