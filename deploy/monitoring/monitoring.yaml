# Written by scripts/generate-deploy from charts/tenantflow/templates/monitoring.yaml.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantflow-dashboard
  namespace: "tenantflow-system"
  labels: {"grafana_dashboard":"1"}
data:
  tenantflow.json: "{\n  \"uid\": \"tenantflow\",\n  \"title\": \"tenantflow\",\n  \"schemaVersion\": 39,\n  \"refresh\": \"30s\",\n  \"time\": {\"from\": \"now-3h\", \"to\": \"now\"},\n  \"templating\": {\"list\": [\n    {\"name\": \"datasource\", \"type\": \"datasource\", \"query\": \"prometheus\"},\n    {\"name\": \"namespace\", \"type\": \"query\", \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"}, \"query\": \"label_values(tenantflow_denied_packets_total, namespace)\", \"refresh\": 2, \"multi\": true, \"includeAll\": true, \"allValue\": \".*\", \"current\": {\"text\": \"All\", \"value\": \"$__all\"}},\n    {\"name\": \"node\", \"type\": \"query\", \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"}, \"query\": \"label_values(tenantflow_ready, node)\", \"refresh\": 2, \"multi\": true, \"includeAll\": true, \"allValue\": \".*\", \"current\": {\"text\": \"All\", \"value\": \"$__all\"}}\n  ]},\n  \"panels\": [\n    {\n      \"id\": 1, \"type\": \"stat\", \"title\": \"Nodes that follow the cluster\",\n      \"gridPos\": {\"x\": 0, \"y\": 0, \"w\": 6, \"h\": 4},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"short\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"sum(tenantflow_ready{node=~\\\"$node\\\"})\"}]\n    },\n    {\n      \"id\": 2, \"type\": \"stat\", \"title\": \"Nodes that do not\",\n      \"gridPos\": {\"x\": 6, \"y\": 0, \"w\": 6, \"h\": 4},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"short\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"count(up{job=\\\"tenantflow-agent\\\", node=~\\\"$node\\\"}) - (sum(tenantflow_ready{node=~\\\"$node\\\"}) or vector(0))\"}]\n    },\n    {\n      \"id\": 3, \"type\": \"stat\", \"title\": \"Objects with a fault\",\n      \"gridPos\": {\"x\": 12, \"y\": 0, \"w\": 6, \"h\": 4},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"short\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"max(tenantflow_faulty_objects{node=~\\\"$node\\\"})\"}]\n    },\n    {\n      \"id\": 4, \"type\": \"stat\", \"title\": \"Failed updates in the last hour\",\n      \"gridPos\": {\"x\": 18, \"y\": 0, \"w\": 6, \"h\": 4},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"short\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"sum(increase(tenantflow_update_errors_total{node=~\\\"$node\\\"}[1h]))\"}]\n    },\n    {\n      \"id\": 5, \"type\": \"timeseries\", \"title\": \"Denied packets by namespace\",\n      \"gridPos\": {\"x\": 0, \"y\": 4, \"w\": 12, \"h\": 8},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"pps\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"sum by (namespace) (rate(tenantflow_denied_packets_total{namespace=~\\\"$namespace\\\", node=~\\\"$node\\\"}[$__rate_interval]))\", \"legendFormat\": \"{{namespace}}\"}]\n    },\n    {\n      \"id\": 6, \"type\": \"timeseries\", \"title\": \"Rules that deny most\",\n      \"gridPos\": {\"x\": 12, \"y\": 4, \"w\": 12, \"h\": 8},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"pps\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"topk(10, sum by (namespace, kind, policy, direction, rule) (rate(tenantflow_denied_packets_total{namespace=~\\\"$namespace\\\", node=~\\\"$node\\\"}[$__rate_interval])))\", \"legendFormat\": \"{{namespace}}: {{kind}} {{policy}}, {{direction}} {{rule}}\"}]\n    },\n    {\n      \"id\": 7, \"type\": \"timeseries\", \"title\": \"Connections that audit rules would deny\",\n      \"gridPos\": {\"x\": 0, \"y\": 12, \"w\": 12, \"h\": 8},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"pps\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"topk(10, sum by (namespace, kind, policy, direction, rule) (rate(tenantflow_audited_packets_total{namespace=~\\\"$namespace\\\", node=~\\\"$node\\\"}[$__rate_interval])))\", \"legendFormat\": \"{{namespace}}: {{kind}} {{policy}}, {{direction}} {{rule}}\"}]\n    },\n    {\n      \"id\": 8, \"type\": \"timeseries\", \"title\": \"Time until a change is in force, 99th percentile\",\n      \"gridPos\": {\"x\": 12, \"y\": 12, \"w\": 12, \"h\": 8},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"s\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"histogram_quantile(0.99, sum by (node, le) (rate(tenantflow_update_seconds_bucket{node=~\\\"$node\\\"}[$__rate_interval])))\", \"legendFormat\": \"{{node}}\"}]\n    },\n    {\n      \"id\": 9, \"type\": \"timeseries\", \"title\": \"Flows\",\n      \"gridPos\": {\"x\": 0, \"y\": 20, \"w\": 12, \"h\": 8},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"short\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"tenantflow_flows{node=~\\\"$node\\\"}\", \"legendFormat\": \"{{node}}\"}]\n    },\n    {\n      \"id\": 10, \"type\": \"timeseries\", \"title\": \"Flows written or deleted\",\n      \"gridPos\": {\"x\": 12, \"y\": 20, \"w\": 12, \"h\": 8},\n      \"datasource\": {\"type\": \"prometheus\", \"uid\": \"${datasource}\"},\n      \"fieldConfig\": {\"defaults\": {\"unit\": \"ops\"}, \"overrides\": []},\n      \"targets\": [{\"refId\": \"A\", \"expr\": \"rate(tenantflow_flow_changes_total{node=~\\\"$node\\\"}[$__rate_interval])\", \"legendFormat\": \"{{node}}\"}]\n    }\n  ]\n}\n"
---
apiVersion: v1
kind: Service
metadata:
  name: tenantflow-agent
  namespace: "tenantflow-system"
  labels: {app: tenantflow-agent}
spec:
  clusterIP: None
  # An agent that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {app: tenantflow-agent}
  ports: [{name: metrics, port: 9748}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tenantflow
  namespace: "tenantflow-system"
  labels: {}
spec:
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
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tenantflow-agent
  namespace: "tenantflow-system"
  labels: {}
spec:
  selector:
    matchLabels: {app: tenantflow-agent}
  endpoints:
  - port: metrics
    # The metrics name every tenant's policies, so they are only for a client with the agents' certificate.
    scheme: https
    tlsConfig:
      serverName: tenantflow-agent
      ca: {secret: {name: tenantflow-agent, key: tls.crt}}
      cert: {secret: {name: tenantflow-agent, key: tls.crt}}
      keySecret: {name: tenantflow-agent, key: tls.key}
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
    # The metrics' own `namespace` is that of the denied pod. In an upgrade, both of a node's pods are one target.
    - {action: labeldrop, regex: namespace|pod|container}
