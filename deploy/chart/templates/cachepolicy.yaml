{{- if .Values.cachePolicy.enabled }}
{{- /* Deleting a CRD deletes its objects. It is not under crds/, since Helm never upgrades those. */}}
{{- $keep := dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- include "holdfast.objects" (list . "cachepolicy-crd.yaml" $keep) }}
{{- include "holdfast.objects" (list . "cachepolicy-rbac.yaml" dict) }}
{{- end }}
