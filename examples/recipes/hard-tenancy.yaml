# Tenants are apart, whatever their own policies say. If the Nodes have no podCIDRs, give --pod-cidr.
apiVersion: tenantflow.dev/v1alpha1
kind: TenantDefinition
metadata: {name: default}
spec:
  labels: [tenant]
  tenancyType: Hard
---
# kube-system is another tenant to all of them.
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata: {name: dns}
spec:
  tier: Admin
  priority: 10
  subject: {namespaces: {}}
  egress:
  - name: dns
    action: Accept
    to:
    - pods:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        podSelector: {matchLabels: {k8s-app: kube-dns}}
    protocols:
    - udp: {destinationPort: {number: 53}}
    - tcp: {destinationPort: {number: 53}}
