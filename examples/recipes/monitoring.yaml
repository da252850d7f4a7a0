# Prometheus reaches every pod's port named `metrics`, and no namespace can shut it out.
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata:
  name: monitoring
  # A named port needs the experimental CRDs of network-policy-api.
  annotations: {tenantflow.dev/ignore: experimental-field}
spec:
  tier: Admin
  priority: 20
  subject: {namespaces: {}}
  ingress:
  - name: scrape
    action: Accept
    from:
    - pods:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
        podSelector: {matchLabels: {app: prometheus}}
    protocols: [{destinationNamedPort: metrics}]
---
# For example, a namespace that admits nothing.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: shop, name: closed}
spec: {podSelector: {}}
