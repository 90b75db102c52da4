package columns

import (
	"cmp"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"
)

func deployments() Printer {
	return printerOf([]column{
		name(), text("Ready"), text("Up-to-date"), text("Available"), text("Age"),
		wide("Containers"), wide("Images"), wide("Selector"),
	}, func(d *appsv1.Deployment) metav1.TableRow {
		names, images := containers(d.Spec.Template)
		return row(d.Name, ratio(d.Status.ReadyReplicas, ptr.Deref(d.Spec.Replicas, 1)), d.Status.UpdatedReplicas,
			d.Status.AvailableReplicas, age(d), names, images, metav1.FormatLabelSelector(d.Spec.Selector))
	})
}

func daemonSets() Printer {
	return printerOf([]column{
		name(), integer("Desired"), integer("Current"), integer("Ready"), integer("Up-to-date"), integer("Available"),
		text("Node Selector"), text("Age"), wide("Containers"), wide("Images"), wide("Selector"),
	}, func(d *appsv1.DaemonSet) metav1.TableRow {
		names, images := containers(d.Spec.Template)
		return row(d.Name, d.Status.DesiredNumberScheduled, d.Status.CurrentNumberScheduled, d.Status.NumberReady,
			d.Status.UpdatedNumberScheduled, d.Status.NumberAvailable, labels.FormatLabels(d.Spec.Template.Spec.NodeSelector),
			age(d), names, images, metav1.FormatLabelSelector(d.Spec.Selector))
	})
}

func statefulSets() Printer {
	return printerOf([]column{
		name(), text("Ready"), text("Age"), wide("Containers"), wide("Images"),
	}, func(s *appsv1.StatefulSet) metav1.TableRow {
		names, images := containers(s.Spec.Template)
		return row(s.Name, ratio(s.Status.ReadyReplicas, ptr.Deref(s.Spec.Replicas, 1)), age(s), names, images)
	})
}

func replicaSets() Printer {
	return printerOf([]column{
		name(), integer("Desired"), integer("Current"), integer("Ready"), text("Age"),
		wide("Containers"), wide("Images"), wide("Selector"),
	}, func(s *appsv1.ReplicaSet) metav1.TableRow {
		names, images := containers(s.Spec.Template)
		return row(s.Name, ptr.Deref(s.Spec.Replicas, 1), s.Status.Replicas, s.Status.ReadyReplicas, age(s),
			names, images, metav1.FormatLabelSelector(s.Spec.Selector))
	})
}

func jobs() Printer {
	return printerOf([]column{
		name(), text("Status"), text("Completions"), text("Duration"), text("Age"),
		wide("Containers"), wide("Images"), wide("Selector"),
	}, func(job *batchv1.Job) metav1.TableRow {
		completions := ratio(job.Status.Succeeded, ptr.Deref(job.Spec.Completions, 1))
		if parallelism := ptr.Deref(job.Spec.Parallelism, 0); job.Spec.Completions == nil && parallelism > 1 {
			completions += fmt.Sprintf(" of %d", parallelism)
		}
		names, images := containers(job.Spec.Template)
		return row(job.Name, jobStatus(job), completions, jobDuration(job.Status), age(job),
			names, images, metav1.FormatLabelSelector(job.Spec.Selector))
	})
}

func jobStatus(job *batchv1.Job) string {
	firstThatHolds := func(types ...batchv1.JobConditionType) string {
		for _, t := range types {
			holds := func(c batchv1.JobCondition) bool { return c.Type == t && c.Status == corev1.ConditionTrue }
			if slices.ContainsFunc(job.Status.Conditions, holds) {
				return string(t)
			}
		}
		return ""
	}
	if ended := firstThatHolds(batchv1.JobComplete, batchv1.JobFailed); ended != "" {
		return ended
	}
	if job.DeletionTimestamp != nil {
		return "Terminating"
	}
	return cmp.Or(firstThatHolds(batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet), "Running")
}

func jobDuration(status batchv1.JobStatus) string {
	switch {
	case status.StartTime == nil:
		return ""
	case status.CompletionTime == nil:
		return since(status.StartTime.Time)
	}
	return duration.HumanDuration(status.CompletionTime.Sub(status.StartTime.Time))
}

func containers(template corev1.PodTemplateSpec) (names, images string) {
	var nameList, imageList []string
	for _, c := range template.Spec.Containers {
		nameList, imageList = append(nameList, c.Name), append(imageList, c.Image)
	}
	return join(nameList, ""), join(imageList, "")
}
