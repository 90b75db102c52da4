# For `promtool test rules`.
rule_files: [../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'holdfast_online{instance="shop"}', values: 1x39 0x20}
      - {series: 'holdfast_cache_stale_views{instance="shop"}', values: 0x39 3x20}
      - {series: 'holdfast_check_problems{instance="shop",severity="error"}', values: 1x20 0x39}
      - {series: 'holdfast_check_problems{instance="shop",severity="warning"}', values: 2x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples: [{labels: '{alertname="HoldfastCannotRebootOffline"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{alertname="HoldfastOffline"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'holdfast_site_peers{instance="shop",state="connected"}', values: 2x60}
      - {series: 'holdfast_site_peers{instance="shop",state="silent"}', values: 1x4 0x4 1x14 0x35}
      - {series: 'holdfast_site_peers{instance="shop",state="unknown"}', values: 0x60}
      - {series: 'holdfast_site_label_failing{instance="shop"}', values: 0x19 1x40}
    promql_expr_test:
      # A peer's reboot is too short.
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname, state) (ALERTS{alertstate="firing"})
        eval_time: 22m
        exp_samples: [{labels: '{alertname="HoldfastPeerIsNotHeard", state="silent"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: [{labels: '{alertname="HoldfastSiteLabelFails"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'kube_node_status_condition{node="doomed",condition="OutageReady",status="false",instance="a"}', values: 1x9 stale}
      - {series: 'kube_node_status_condition{node="doomed",condition="OutageReady",status="false",instance="b"}', values: _x10 1x19 0x30}
      - {series: 'kube_node_status_condition{node="cured",condition="OutageReady",status="false"}', values: 1x9 0x50}
      - {series: 'kube_node_status_condition{node="cured",condition="OutageReady",status="true"}', values: 0x9 1x50}
      - {series: 'kube_node_status_condition{node="cured",condition="DiskPressure",status="false"}', values: 1x60}
    promql_expr_test:
      # A restart of kube-state-metrics does not start the 15 minutes again.
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples: [{labels: '{alertname="HoldfastNodeNotOutageReady", node="doomed"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples: []
