# What the tenant red has. Blue's router is in allocations.json, from `tenantflow allocate --tenant`.
apiVersion: tenantflow.dev/v1alpha1
kind: Router
metadata: {name: red}
spec:
  tenant: tenant=red
  externalIPs: [203.0.113.10, "2001:db8::10"]
  subnets: [{subnetPool: public-ipv6, cidr: "2001:db8:100:1::/64"}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: FloatingIP
metadata: {name: web, namespace: shop}
spec: {floatingIPAddress: 203.0.113.50, pod: web}
---
apiVersion: tenantflow.dev/v1alpha1
kind: FloatingIP
metadata: {name: ports, namespace: shop}
spec:
  floatingIPAddress: 203.0.113.51
  portForwardings:
  - {protocol: TCP, externalPort: 15432, pod: db, internalPort: 5432}
  - {protocol: UDP, externalPort: 15432, pod: db, internalPort: 5432}
