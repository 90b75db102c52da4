{{/* The labels of every object. Pods do not get them, lest a new version of the chart alone replace each pod. */}}
{{- define "holdfast.labels" -}}
app.kubernetes.io/name: holdfast
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | trimAll "-._" }}
{{- end }}

{{/* Takes the root and a map, and gives those labels with the map's over them. */}}
{{- define "holdfast.labelsWith" -}}
{{ merge (dict) (last . | default dict) (include "holdfast.labels" (first .) | fromYaml) | toYaml }}
{{- end }}

{{/* Takes the root, the name of a file under files/, and fields to set in each of its objects. */}}
{{- define "holdfast.objects" -}}
{{- $root := index . 0 }}
{{- $fields := index . 2 }}
{{- range $root.Files.Get (print "files/" (index . 1)) | splitList "\n---\n" }}
{{- $object := mergeOverwrite (fromYaml .) (deepCopy $fields) }}
{{- $_ := set $object.metadata "labels" (include "holdfast.labels" $root | fromYaml) }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}

{{- define "holdfast.image" -}}
{{- $image := .Values.image }}
{{- required "image.repository: name the image that you built, such as registry.example/holdfast" $image.repository }}
{{- $tag := $image.tag | default .Chart.AppVersion }}
{{- if not (or $tag $image.digest) }}
{{- fail "image.tag: name the image's tag; only a packaged chart has a default" }}
{{- end }}
{{- with $tag }}:{{ . }}{{ end }}
{{- with $image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The files of /etc/holdfast in the pod, by name. */}}
{{- define "holdfast.settings" -}}
{{- $config := merge (dict "apiVersion" "holdfast.io/v1alpha1") .Values.config }}
{{- $files := dict }}
{{- with .Values.siteCA }}
{{- if $config.siteCAFile }}
{{- fail "siteCA: config.siteCAFile is set too; choose one" }}
{{- else if or (contains "PRIVATE KEY" .) (not (contains "-----BEGIN CERTIFICATE-----" .)) }}
{{- fail "siteCA: give certificates as PEM, and no key: --set-file siteCA=ca.crt" }}
{{- end }}
{{- $_ := set $config "siteCAFile" "site-ca.crt" }}
{{- $_ = set $files "site-ca.crt" (trim .) }}
{{- end }}
{{- if hasPrefix "/etc/holdfast/" (.Values.config.siteCAFile | default "" | clean) }}
{{- fail "config.siteCAFile: the pod cannot see the node's /etc/holdfast; give the file's content as siteCA" }}
{{- end }}
{{- set $files "config.yaml" (toYaml $config) | toYaml }}
{{- end }}

{{/* The admin port's number, which Prometheus can reach only if it listens on every address. */}}
{{- define "holdfast.scrapePort" -}}
{{- $address := .Values.config.adminListen | default "" }}
{{- if not (regexMatch `^(0\.0\.0\.0|\[::\])?:` $address) }}
{{- fail "monitoring.podMonitor: Prometheus cannot reach the admin port; set config.adminListen to 0.0.0.0:10267" }}
{{- end }}
{{- splitList ":" $address | last }}
{{- end }}
