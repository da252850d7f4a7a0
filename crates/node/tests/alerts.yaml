# Tests of the chart's alert rules, for `promtool test rules`.
rule_files: [../../../charts/tenantflow/files/alerts.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="tenantflow-agent", node="down"}', values: 1 0x300}
  - {series: 'tenantflow_ready{job="tenantflow-agent", node="stuck"}', values: 1 0x300}
  - {series: 'tenantflow_ready{job="tenantflow-agent", node="restarted"}', values: 1x295 0 0 1x3}
  - {series: 'tenantflow_denied_packets_total{namespace="scanned", policy="p"}', values: 0+600x300}
  - {series: 'tenantflow_denied_packets_total{namespace="rising", policy="p"}', values: 0+6x280 1680+600x19}
  - {series: 'tenantflow_denied_packets_total{namespace="new", policy="p"}', values: _x280 0+600x20}
  - {series: 'tenantflow_denied_packets_total{namespace="quiet", policy="p"}', values: _x280 0+6x20}
  - {series: 'up{job="tenantflow-controller", node="standby"}', values: 1x300}
  - {series: 'tenantflow_ready{job="tenantflow-controller", node="standby"}', values: 0x300}
  - {series: 'tenantflow_ready{job="tenantflow-controller", node="leader"}', values: 1x280 0x20}
  - {series: 'tenantflow_leader{job="tenantflow-controller", node="standby"}', values: 0x300}
  - {series: 'tenantflow_leader{job="tenantflow-controller", node="leader"}', values: 1x300}
  - {series: 'tenantflow_unpoliced_pods{node="old"}', values: 2x300}
  promql_expr_test:
  - expr: ALERTS{alertname="TenantflowOvnNotReady"}
    eval_time: 279m
    exp_samples: []
  - expr: sum by (alertname, node, namespace) (ALERTS{alertstate="firing"})
    eval_time: 299m
    exp_samples:
    - {labels: '{alertname="TenantflowAgentDown", node="down"}', value: 1}
    - {labels: '{alertname="TenantflowAgentNotReady", node="stuck"}', value: 1}
    - {labels: '{alertname="TenantflowDenialsRising", namespace="rising"}', value: 1}
    - {labels: '{alertname="TenantflowDenialsRising", namespace="new"}', value: 1}
    - {labels: '{alertname="TenantflowOvnNotReady"}', value: 1}
    - {labels: '{alertname="TenantflowUnpolicedPods"}', value: 1}
