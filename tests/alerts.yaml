# For `promtool test rules`.
rule_files: [../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'nodeconfig_leader{pod="a"}', values: 1x100 0x20}
      - {series: 'nodeconfig_leader{pod="b"}', values: 0x120}
      - {series: nodeconfig_api_errors_total, values: 0x60 0+4x60}
      - {series: 'nodeconfig_condition{name="broken", type="Stalled", reason="RollbackFailed"}', values: 1x20}
      - {series: 'nodeconfig_condition{name="wrong", type="Stalled", reason="RolledBack"}', values: 1x20}
      - {series: 'nodeconfig_condition{name="paused", type="Stalled", reason="Suspended"}', values: 1x120}
      - {series: 'nodeconfig_condition{name="weekly", type="Reconciling", reason="WaitingForWindow"}', values: 1x120}
      - {series: 'nodeconfig_nodes{name="weekly", state="ready"}', values: 0x120}
      - {series: 'nodeconfig_condition{name="slow", type="Reconciling", reason="RollingOut"}', values: 1x120}
      - {series: 'nodeconfig_nodes{name="slow", state="ready"}', values: 0+1x120}
      - {series: 'nodeconfig_condition{name="stuck", type="Reconciling", reason="WaitingForNode"}', values: 1x120}
      - {series: 'nodeconfig_nodes{name="stuck", state="ready"}', values: 7x120}
      - {series: 'nodeconfig_nodes{name="edited", state="drifted"}', values: 2x120}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="NodeConfigRollbackFailed", name="broken"}', value: 1}
          - {labels: '{alertname="NodeConfigStalled", name="wrong"}', value: 1}
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 110m
        exp_samples:
          - {labels: '{alertname="NodeConfigNotProgressing", name="stuck"}', value: 1}
          - {labels: '{alertname="NodeConfigDrifted", name="edited"}', value: 1}
          - {labels: '{alertname="NodeConfigNoLeader"}', value: 1}
          - {labels: '{alertname="NodeConfigApiErrors"}', value: 1}
  - interval: 1m
    input_series:
      - {series: nodeconfig_leader, values: 1x120}
      - {series: 'nodeconfig_condition{name="soaking", type="Reconciling", reason="Holding"}', values: 1x120}
      - {series: 'nodeconfig_nodes{name="soaking", state="ready"}', values: 5x120}
      - {series: 'nodeconfig_condition{name="gated", type="Stalled", reason="WaitingForPromotion"}', values: 1x120}
      - {series: 'nodeconfig_nodes{name="blind", state="unchecked"}', values: 1x120}
      - {series: 'nodeconfig_upgrade_blocked_nodes{pod="a"}', values: 3x120}
      - {series: 'nodeconfig_upgrade_blocked_nodes{pod="b"}', values: 0x120}
    promql_expr_test:
      - expr: count by (alertname, name) (ALERTS{alertstate="firing"})
        eval_time: 100m
        exp_samples:
          - {labels: '{alertname="NodeConfigAwaitsPromotion", name="gated"}', value: 1}
          - {labels: '{alertname="NodeConfigCheckNotPassed", name="blind"}', value: 1}
          - {labels: '{alertname="NodeConfigUpgradeBlocked"}', value: 1}
