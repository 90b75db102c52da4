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
