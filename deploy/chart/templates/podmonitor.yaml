{{- if .Values.monitoring.podMonitor.enabled }}
# The pod is on the node's network, so its address is that of the node's Holdfast.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: holdfast
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "holdfast.labelsWith" (list . .Values.monitoring.podMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: holdfast
  # The alerts look for job="holdfast".
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: admin
      interval: {{ .Values.monitoring.podMonitor.interval }}
      # A series belongs to the node, and goes on when the pod is replaced.
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: labeldrop, regex: pod|container}
{{- end }}
