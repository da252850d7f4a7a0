{{- if .Values.monitoring.enabled }}
{{- if not .Values.controller.enabled }}
{{- fail "monitoring.enabled needs controller.enabled, because the controller makes the agents' certificate" }}
{{- end }}
{{- if eq .Values.mode "ovn" }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tenantflow-controller
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {app: tenantflow-controller}
  endpoints:
  - port: webhook
    scheme: https
    tlsConfig:
      serverName: tenantflow-controller.{{ .Release.Namespace }}.svc
      ca: {secret: {name: tenantflow-controller, key: tls.crt}}
    relabelings:
    - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- else }}
apiVersion: v1
kind: Service
metadata:
  name: tenantflow-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {app: tenantflow-agent}
spec:
  clusterIP: None
  # An agent that is not ready is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {app: tenantflow-agent}
  ports: [{name: metrics, port: 9748}]
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: tenantflow-agent
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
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
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tenantflow
  namespace: {{ quote .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantflow-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels: {{ merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1") | toJson }}
data:
  tenantflow.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
