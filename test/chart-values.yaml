# Every part of the chart, for helm lint and the integration tests.
image: {repository: registry.example/holdfast, tag: v1}
config:
  adminListen: 0.0.0.0:9267
cachePolicy: {enabled: true}
siteLabelRBAC: {enabled: true}
tolerationPolicy: {enabled: true, apiVersion: v1beta1}
monitoring:
  podMonitor: {enabled: true, labels: {release: prometheus}}
  prometheusRule: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
