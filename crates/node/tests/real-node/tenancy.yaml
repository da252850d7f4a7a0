apiVersion: tenantflow.dev/v1alpha1
kind: TenantDefinition
metadata: {name: default}
spec: {labels: [tenant], tenancyType: Hard}
---
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata: {name: clients}
spec:
  priority: 10
  subject: {pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: client}}}}
  egress:
  - action: Allow
    to:
    - namespaces: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  - action: Allow
    to:
    - domainNames: [outside.example.com]
    ports: [{portNumber: {protocol: TCP, port: 80}}]
  - action: Deny
    to:
    - networks: [192.168.77.254/32]
