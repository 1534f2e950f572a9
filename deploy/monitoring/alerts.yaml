groups:
  - name: nodeconfig
    rules:
      - alert: NodeConfigRollbackFailed
        expr: max by (name) (nodeconfig_condition{type=~"Stalled|Reconciling", reason="RollbackFailed"}) == 1
        labels: {severity: critical}
        annotations:
          summary: "A kubelet is unhealthy even after NodeConfig {{ $labels.name }} was rolled back. Go to the node."
      - alert: NodeConfigStalled
        expr: max by (name, reason) (nodeconfig_condition{type="Stalled", reason!~"Suspended|WaitingForPromotion|RollbackFailed"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "NodeConfig {{ $labels.name }} needs a person: {{ $labels.reason }}."
      - alert: NodeConfigNotProgressing
        expr: >-
          max by (name) (nodeconfig_condition{type="Reconciling", reason!~"WaitingForWindow|Holding"}) == 1
          and max by (name) (changes(nodeconfig_nodes{state="ready"}[30m])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "NodeConfig {{ $labels.name }} has verified no further node for an hour."
      - alert: NodeConfigAwaitsPromotion
        expr: max by (name) (nodeconfig_condition{type="Stalled", reason="WaitingForPromotion"}) == 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "NodeConfig {{ $labels.name }} holds at a step until somebody promotes it."
      - alert: NodeConfigCheckNotPassed
        expr: max by (name) (nodeconfig_nodes{state="unchecked"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A check of NodeConfig {{ $labels.name }} fails or cannot be evaluated on {{ $value }} node(s)."
      - alert: NodeConfigDrifted
        expr: max by (name) (nodeconfig_nodes{state="drifted"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Something else has changed {{ $value }} node(s) of NodeConfig {{ $labels.name }}."
      - alert: NodeConfigUpgradeBlocked
        expr: max(nodeconfig_upgrade_blocked_nodes) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "The next minor version of the kubelet would break {{ $value }} node(s). Run nodeconfig upgrade-check."
      - alert: NodeConfigNoLeader
        expr: absent(nodeconfig_leader == 1)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No nodeconfig controller leads, so rollouts and conditions stand still."
      - alert: NodeConfigApiErrors
        expr: sum(rate(nodeconfig_api_errors_total[5m])) > 0.02
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The nodeconfig controller's requests keep failing. Its log says why."
