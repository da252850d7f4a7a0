apiVersion: tenantflow.dev/v1alpha1
kind: AllowPolicy
metadata: {namespace: shop, name: outside}
spec:
  podSelector: {matchLabels: {app: web}}
  egress:
  - name: payments
    to: [{domainNames: [api.example.com]}]
    ports: [{port: 443}]
  - name: ping
    ports: [{protocol: ICMP, icmpType: 8}]
