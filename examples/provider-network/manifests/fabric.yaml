# How node-1's switch reaches the rest. On a cluster, the agent supplies this.
apiVersion: tenantflow.dev/v1alpha1
kind: NodeFabric
metadata: {name: node-1}
spec:
  uplinks: [{physicalNetwork: physnet1, ofport: 100}]
  tunnel: 101
  peers: [{node: node-2, local: 192.168.77.1, remote: 192.168.77.2, podCIDRs: [10.244.2.0/24]}]
  gateways:
  - {network: public, address: 203.0.113.1, mac: "02:00:00:00:00:01"}
  - {network: public, address: "2001:db8::1", mac: "02:00:00:00:00:01"}
---
# The ports of its pods' further interfaces. Their MACs are those in allocations.json.
apiVersion: tenantflow.dev/v1alpha1
kind: PodAttachment
metadata: {name: edge-net1, namespace: shop}
spec: {pod: edge, network: public, ofport: 102, mac: "0a:75:65:dc:3e:c4"}
---
apiVersion: tenantflow.dev/v1alpha1
kind: PodAttachment
metadata: {name: web-net1, namespace: blog}
spec: {pod: web, network: public, ofport: 103, mac: "0a:75:67:1e:17:04"}
