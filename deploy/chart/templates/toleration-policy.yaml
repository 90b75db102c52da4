{{- if .Values.tolerationPolicy.enabled }}
{{- $version := .Values.tolerationPolicy.apiVersion }}
{{- range list "v1" "v1beta1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}
    {{- $version = $version | default . }}
  {{- end }}
{{- end }}
{{- if not $version }}
  {{- fail (print "tolerationPolicy: the cluster serves no MutatingAdmissionPolicy, which needs Kubernetes 1.36, "
    "or 1.34 with its feature gate; for helm template, set tolerationPolicy.apiVersion") }}
{{- end }}
{{- $fields := dict "apiVersion" (print "admissionregistration.k8s.io/" $version) }}
{{- include "holdfast.objects" (list . "toleration-policy.yaml" $fields) }}
{{- end }}
