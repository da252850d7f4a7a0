apiVersion: v1
kind: List
podCIDRs: [10.244.0.0/16]
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: default}}
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {tenant: red}}}
- {apiVersion: v1, kind: Namespace, metadata: {name: blog, labels: {tenant: blue}}}
- apiVersion: v1
  kind: Node
  metadata: {name: node-1}
  status: {addresses: [{type: InternalIP, address: 192.168.77.1}]}
- apiVersion: v1
  kind: Node
  metadata: {name: node-2}
  status: {addresses: [{type: InternalIP, address: 192.168.77.2}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: web, namespace: shop}
  spec: {nodeName: node-1}
  status: {podIP: 10.244.1.5}
- apiVersion: v1
  kind: Pod
  metadata:
    name: db
    namespace: shop
    annotations:
      k8s.v1.cni.cncf.io/networks: '[{"name": "routed", "namespace": "default", "ips": ["2001:db8:100:1::5"]}]'
  spec: {nodeName: node-2}
  status: {podIP: 10.244.2.5}
- apiVersion: v1
  kind: Pod
  metadata:
    name: edge
    namespace: shop
    annotations:
      k8s.v1.cni.cncf.io/networks: '[{"name": "public", "namespace": "default", "ips": ["203.0.113.60"]}]'
  spec: {nodeName: node-1}
  status: {podIP: 10.244.1.6}
- apiVersion: v1
  kind: Pod
  metadata:
    name: web
    namespace: blog
    annotations: {k8s.v1.cni.cncf.io/networks: default/public}
  spec: {nodeName: node-1}
  status: {podIP: 10.244.1.7}
