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
