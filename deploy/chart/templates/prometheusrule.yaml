{{- if .Values.monitoring.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: holdfast
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labelsWith" (list . .Values.monitoring.prometheusRule.labels) | nindent 4 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
