apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  namespace: shop
  name: default-deny
  annotations: {tenantflow.dev/mode: Audit}
spec:
  podSelector: {}
  policyTypes: [Ingress]
