# Written by scripts/generate-deploy from charts/tenantflow/templates/daemonset.yaml.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantflow
  namespace: "tenantflow-system"
  annotations: {tenantflow.dev/mode: ovn}
data:
  # The API server's own address. Where kube-proxy runs, you may remove both lines instead.
  KUBERNETES_SERVICE_HOST: 192.0.2.1
  KUBERNETES_SERVICE_PORT: "6443"
