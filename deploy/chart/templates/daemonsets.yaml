{{- /* The two DaemonSets of deploy/daemonset, with the values set in them. */}}
{{- range $job := list "install" "uninstall" }}
{{- $daemonSet := $.Files.Get (printf "files/%s.yaml" $job) | fromYaml }}
{{- $template := $daemonSet.spec.template }}
{{- $pod := $template.spec }}
{{- $installer := first $pod.initContainers }}

{{- $_ := set $daemonSet.metadata "namespace" $.Release.Namespace }}
{{- $_ = merge $daemonSet.metadata.labels (include "holdfast.labels" $ | fromYaml) }}
{{- $_ = set $daemonSet.spec.updateStrategy.rollingUpdate "maxUnavailable" $.Values.maxUnavailable }}
{{- range concat $pod.initContainers $pod.containers }}
  {{- $_ = set . "image" (include "holdfast.image" $) }}
  {{- $_ = set . "imagePullPolicy" $.Values.image.pullPolicy }}
{{- end }}
{{- with $.Values.imagePullSecrets }}
  {{- $_ = set $pod "imagePullSecrets" . }}
{{- end }}

{{- /*
The settings travel in the pod's annotations, so each pod keeps its own until the rollout replaces it.
Helm would change or delete a ConfigMap under the pods of every node at once.
*/}}
{{- $annotations := dict }}
{{- $items := list }}
{{- range $name, $content := include "holdfast.settings" $ | fromYaml }}
  {{- $key := print "holdfast.io/" $name }}
  {{- $_ = set $annotations $key $content }}
  {{- $field := dict "apiVersion" "v1" "fieldPath" (printf "metadata.annotations['%s']" $key) }}
  {{- $items = append $items (dict "path" $name "fieldRef" $field) }}
{{- end }}
{{- $_ = set $template.metadata "annotations" $annotations }}
{{- range $pod.volumes }}
  {{- if eq .name "config" }}
    {{- $_ = set (unset . "configMap") "downwardAPI" (dict "items" $items) }}
  {{- end }}
{{- end }}

{{- /* The default state folder stays mounted beside another, for a rollback to it. */}}
{{- $hostPaths := dict }}
{{- range $.Values.extraHostPaths }}
  {{- $_ = set $hostPaths (clean .) "" }}
{{- end }}
{{- with $.Values.config.stateDir }}
  {{- $_ = set $hostPaths (clean .) "DirectoryOrCreate" }}
{{- end }}

{{- if eq $job "install" }}
  {{- $_ = set $daemonSet.spec "minReadySeconds" $.Values.minReadySeconds }}
  {{- with $.Values.config.siteCAFile }}
    {{- $_ = set $hostPaths (clean .) "File" }}
  {{- end }}
  {{- if $.Values.monitoring.podMonitor.enabled }}
    {{- $port := dict "name" "admin" "containerPort" (include "holdfast.scrapePort" $ | atoi) }}
    {{- $_ = set (first $pod.containers) "ports" (list $port) }}
  {{- end }}
{{- end }}

{{- range $installer.volumeMounts }}
  {{- $_ = unset $hostPaths .mountPath }}
{{- end }}
{{- range $path, $type := $hostPaths }}
  {{- $name := print "host-" (sha256sum $path | trunc 8) }}
  {{- $volume := dict "name" $name "hostPath" (dict "path" $path "type" $type) }}
  {{- $mount := dict "name" $name "mountPath" $path "readOnly" true }}
  {{- $_ = set $pod "volumes" (append $pod.volumes $volume) }}
  {{- $_ = set $installer "volumeMounts" (append $installer.volumeMounts $mount) }}
{{- end }}
---
{{ toYaml $daemonSet }}
{{- end }}
