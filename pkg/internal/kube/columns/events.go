package columns

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func coreEvents() Printer { return printerOf(eventColumns(), eventRow) }

// events prints those of the group events.k8s.io, which are the same objects with other names for their fields.
func events() Printer {
	return printerOf(eventColumns(), func(e *eventsv1.Event) metav1.TableRow {
		return eventRow(&corev1.Event{
			ObjectMeta: e.ObjectMeta, Type: e.Type, Reason: e.Reason, InvolvedObject: e.Regarding, Message: e.Note,
			Source: e.DeprecatedSource, ReportingController: e.ReportingController, ReportingInstance: e.ReportingInstance,
			FirstTimestamp: e.DeprecatedFirstTimestamp, LastTimestamp: e.DeprecatedLastTimestamp, EventTime: e.EventTime,
			Count: e.DeprecatedCount, Series: (*corev1.EventSeries)(e.Series),
		})
	})
}

func eventColumns() []column {
	wideName := name()
	wideName.Priority = 1
	return []column{
		text("Last Seen"), text("Type"), text("Reason"), text("Object"), wide("Subobject"), wide("Source"),
		text("Message"), wide("First Seen"), wide("Count"), wideName,
	}
}

func eventRow(e *corev1.Event) metav1.TableRow {
	first := e.FirstTimestamp.Time
	if first.IsZero() {
		first = e.EventTime.Time
	}
	last, count := e.LastTimestamp.Time, cmp.Or(e.Count, 1)
	if e.Series != nil {
		last, count = e.Series.LastObservedTime.Time, e.Series.Count
	} else if last.IsZero() {
		last = first
	}
	object := strings.ToLower(e.InvolvedObject.Kind)
	if e.InvolvedObject.Name != "" {
		object += "/" + e.InvolvedObject.Name
	}
	source := cmp.Or(e.Source.Component, e.ReportingController)
	if instance := cmp.Or(e.Source.Host, e.ReportingInstance); instance != "" {
		source += ", " + instance
	}
	return row(since(last), e.Type, e.Reason, object, e.InvolvedObject.FieldPath, source,
		strings.TrimSpace(e.Message), since(first), count, e.Name)
}
