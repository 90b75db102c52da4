# Generated from deploy/monitoring/alerts.yaml by make chart. Do not edit.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastNotScraped
        expr: up{job="holdfast"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Holdfast on {{ $labels.instance }} cannot be scraped: it is down, or the node is cut off."
      - alert: HoldfastOffline
        expr: holdfast_online == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach any API server, and is answering from its cache."
      - alert: HoldfastCannotRebootOffline
        expr: holdfast_check_problems{severity="error"} > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} would not come back whole from an offline reboot. Run holdfast check there."
      # This one comes from kube-state-metrics, so it needs no way to scrape the nodes, and goes on while one is cut off.
      - alert: HoldfastNodeNotOutageReady
        expr: max by (node) (kube_node_status_condition{condition="OutageReady", status="false"}) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} would not come back whole from an offline reboot. holdfast fleet says why."
      - alert: HoldfastHasNoCache
        expr: holdfast_cache_available == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Holdfast on {{ $labels.instance }} relays without a cache. holdfast status says why."
      - alert: HoldfastWritesFail
        expr: increase(holdfast_cache_failed_writes_total[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} is full, failing or too slow, so its cache is falling behind."
      - alert: HoldfastCacheIsFull
        expr: holdfast_cache_oversize_views > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some views do not fit the cache on {{ $labels.instance }}. Raise --max-cache-size, or free space on its disk."
      - alert: HoldfastFoundDamage
        expr: increase(holdfast_cache_damaged_total[1h]) > 0 or (holdfast_cache_damaged_total > 0 and time() - process_start_time_seconds < 3600)
        labels: {severity: warning}
        annotations:
          summary: "Holdfast on {{ $labels.instance }} found damaged data. Its flash may be wearing out."
      - alert: HoldfastViewsStayStale
        expr: holdfast_cache_stale_views > 0 and holdfast_online == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Some views on {{ $labels.instance }} have not been refilled although it is online. holdfast cache list shows them."
      - alert: HoldfastFoundDrift
        expr: increase(holdfast_cache_drift_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "A watched view on {{ $labels.instance }} differed from the API server and was fetched again."
      - alert: HoldfastListConflicts
        expr: increase(holdfast_list_conflicts_total[30m]) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Lists of {{ $labels.resource }} by {{ $labels.client }} on {{ $labels.instance }} are not stored. Give that client listConflict keep-both."
      - alert: HoldfastCertificateExpiresSoon
        expr: holdfast_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.kubeconfig }} on {{ $labels.instance }} expires within 14 days. kubelet does not start with an expired one."
      - alert: HoldfastPeerIsNotHeard
        expr: holdfast_site_peers{state!="connected"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A peer of {{ $labels.instance }} is {{ $labels.state }}: it is down, or cannot be reached on the LAN. holdfast status says why."
      - alert: HoldfastSiteLabelFails
        expr: holdfast_site_label_failing == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot find the Nodes of its site by their label. holdfast status says why."
