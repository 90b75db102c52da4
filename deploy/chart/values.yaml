# Install one release in a cluster. It changes no node until that is labelled holdfast.io/state=installed.

# Built from the Dockerfile of the same release as this chart. Whoever controls it is root on the nodes.
image:
  # Required, such as registry.example/holdfast.
  repository: ""
  # Empty means the version of a packaged chart.
  tag: ""
  # sha256:..., to pin the tag's content.
  digest: ""
  # With Always, the pod cannot start after an offline reboot.
  pullPolicy: IfNotPresent
# For example: [{name: registry}]
imagePullSecrets: []

# The settings of holdfast serve: any key of config/example.yaml but kubeconfig, which is kubelet's.
# A change rolls out as an upgrade does. For example: {maxCacheSize: 256Mi, podAccessScope: all}
config: {}
# The CA of a site's nodes, as PEM: --set-file siteCA=ca.crt. It takes the place of config.siteCAFile.
siteCA: ""
# Files and folders that kubelet.conf names outside /var/lib/kubelet/pki. The installer gets them read-only.
extraHostPaths: []

# How many nodes a rollout takes at a time. Nodes that are offline count too.
maxUnavailable: 10%
# How long a node's Holdfast must stay ready before the rollout goes on. A dead one cannot be reported
# through itself, so keep this well above the controller manager's --node-monitor-grace-period.
minReadySeconds: 120

# The CachePolicy CRD, and the right of nodes to read it. Helm never deletes the CRD, so the policies stay.
cachePolicy:
  enabled: false

# Lets every node list all Nodes, which config.siteLabel needs.
siteLabelRBAC:
  enabled: false

# Pods in namespaces labelled holdfast.io/outlast-outages=true are not evicted in an outage,
# nor moved if their node dies. It needs MutatingAdmissionPolicy.
tolerationPolicy:
  enabled: false
  # v1 or v1beta1. Empty means the newest that the cluster serves; helm template cannot know that.
  apiVersion: ""

monitoring:
  # For the Prometheus operator. The admin port listens on loopback, so this needs
  # config.adminListen: 0.0.0.0:10267. Let only Prometheus reach that port.
  podMonitor:
    enabled: false
    # What your Prometheus selects by, such as {release: kube-prometheus-stack}.
    labels: {}
    # Each scrape crosses the node's link.
    interval: 2m
  # The alerts, for the Prometheus operator.
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    # Empty means the release's.
    namespace: ""
    labels:
      grafana_dashboard: "1"
    annotations: {}
