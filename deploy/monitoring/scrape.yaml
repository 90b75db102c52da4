# For a Prometheus in the cluster. Holdfast's admin port listens on loopback
# unless its configuration says otherwise: set `adminListen: 0.0.0.0:10267`,
# and let only Prometheus reach that port. It shows counts, never objects.
rule_files: [alerts.yaml]
scrape_configs:
  - job_name: holdfast
    # Each scrape crosses the node's link.
    scrape_interval: 2m
    kubernetes_sd_configs:
      - role: node
    relabel_configs:
      # The DaemonSet's label. Where `holdfast install` is used, pick the nodes by one of your own.
      - source_labels: [__meta_kubernetes_node_label_holdfast_io_state]
        regex: installed
        action: keep
      - source_labels: [__meta_kubernetes_node_address_InternalIP]
        replacement: $1:10267
        target_label: __address__
