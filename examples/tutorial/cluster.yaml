# One node with three pods. The label `team` puts the namespaces shop and blog in different tenants.
apiVersion: v1
kind: Node
metadata: {name: node-1}
spec: {podCIDRs: [10.244.1.0/24]}
status:
  addresses:
  - {type: InternalIP, address: 192.168.0.1}
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {team: red}}
---
apiVersion: v1
kind: Namespace
metadata: {name: blog, labels: {team: blue}}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web, labels: {app: web}}
spec: {nodeName: node-1}
status: {podIP: 10.244.1.5}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: db, labels: {app: db}}
spec: {nodeName: node-1}
status: {podIP: 10.244.1.6}
---
apiVersion: v1
kind: Pod
metadata: {namespace: blog, name: web, labels: {app: web}}
spec: {nodeName: node-1}
status: {podIP: 10.244.1.7}
