# The platform: namespaces with one value of the label `tenant` form a tenant. Tenants are kept apart.
apiVersion: tenantflow.dev/v1alpha1
kind: TenantDefinition
metadata:
  name: default
spec:
  labels: [tenant]
  tenancyType: Hard
---
# The platform: an admin rule comes before tenancy, so every tenant reaches DNS.
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata:
  name: dns
spec:
  priority: 10
  subject:
    namespaces: {}
  egress:
  - name: allow-dns
    action: Allow
    to:
    - pods:
        namespaceSelector:
          matchLabels: {kubernetes.io/metadata.name: kube-system}
        podSelector:
          matchLabels: {app: dns}
    ports:
    - portNumber: {protocol: UDP, port: 53}
---
# The red tenant: only web pods reach the database. Blue's web pod matches too, but tenancy stops it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: shop
  name: db
spec:
  podSelector:
    matchLabels: {app: db}
  ingress:
  - from:
    - namespaceSelector: {}
      podSelector:
        matchLabels: {app: web}
    ports:
    - port: postgres
