{{- if .Values.siteLabelRBAC.enabled }}
{{- include "holdfast.objects" (list . "site-rbac.yaml" dict) }}
{{- end }}
