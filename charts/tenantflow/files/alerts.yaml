groups:
- name: tenantflow
  rules:
  - alert: TenantflowAgentDown
    expr: up{job="tenantflow-agent"} == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The agent of {{ $labels.node }} does not answer.
      description: The node keeps its last flows, but it follows no change of policy and starts no pod.
  - alert: TenantflowAgentNotReady
    expr: tenantflow_ready{job="tenantflow-agent"} == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: The flows of {{ $labels.node }} do not follow the cluster.
      description: The agent's log and its page /readyz say why.
  - alert: TenantflowOvnNotReady
    # Only a zone's leader is ready.
    expr: >-
      count(tenantflow_leader == 1 and tenantflow_ready == 0)
      or (count(up{job="tenantflow-controller"}) unless count(tenantflow_leader == 1))
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: OVN's rows do not follow the cluster.
      description: The log of the controller that leads for OVN says why.
  - alert: TenantflowUnpolicedPods
    expr: sum(tenantflow_unpoliced_pods) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: '{{ $value }} pods run without their policy.'
      description: In policy-only mode each has a warning event. On OVN, the controller's log names one.
  - alert: TenantflowUpdatesFailing
    expr: increase(tenantflow_update_errors_total[10m]) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The switch of {{ $labels.node }} keeps failing to take changes.
      description: The agent's log has the cause.
  - alert: TenantflowUpdatesSlow
    expr: histogram_quantile(0.9, sum by (node, le) (rate(tenantflow_update_seconds_bucket[10m]))) > 1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Changes take over a second to come into force on {{ $labels.node }}.
      description: Check the node's load, and what policies cost with `tenantflow check --cluster`.
  - alert: TenantflowFaultyObjects
    expr: max(tenantflow_faulty_objects) > 0
    for: 30m
    labels: {severity: info}
    annotations:
      summary: '{{ $value }} objects have an error or a warning.'
      description: An object with an error fails closed. Its events and `tenantflow check --cluster` name the fault.
  - alert: TenantflowDenialsRising
    # Scanners and retries are denied all the time, so only a change from the last hours counts.
    expr: >-
      sum by (namespace, kind, policy) (rate(tenantflow_denied_packets_total[5m])) > 1
      unless
      sum by (namespace, kind, policy) (rate(tenantflow_denied_packets_total[5m]))
      < 10 * sum by (namespace, kind, policy) (rate(tenantflow_denied_packets_total[3h] offset 1h))
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: '{{ $labels.kind }} {{ $labels.policy }} has begun to deny many packets of namespace "{{ $labels.namespace }}".'
      description: '`kubectl tenantflow log` shows the connections.'
