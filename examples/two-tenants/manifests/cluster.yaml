# Two tenants, red and blue, and the platform's own namespace, on two nodes.
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {tenant: red}}
---
apiVersion: v1
kind: Namespace
metadata: {name: billing, labels: {tenant: red}}
---
apiVersion: v1
kind: Namespace
metadata: {name: blog, labels: {tenant: blue}}
---
apiVersion: v1
kind: Namespace
metadata: {name: kube-system}
---
apiVersion: v1
kind: Node
metadata: {name: node-1}
status:
  addresses:
  - {type: InternalIP, address: 192.168.0.1}
---
apiVersion: v1
kind: Node
metadata: {name: node-2}
status:
  addresses:
  - {type: InternalIP, address: 192.168.0.2}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: web, labels: {app: web}}
spec:
  nodeName: node-1
  containers:
  - {name: web, image: web}
status: {podIP: 10.244.1.5}
---
apiVersion: v1
kind: Pod
metadata: {namespace: shop, name: db, labels: {app: db}}
spec:
  nodeName: node-1
  containers:
  - {name: db, image: db, ports: [{name: postgres, containerPort: 5432}]}
status: {podIP: 10.244.1.6}
---
apiVersion: v1
kind: Pod
metadata: {namespace: blog, name: web, labels: {app: web}}
spec:
  nodeName: node-1
  containers:
  - {name: web, image: web}
status: {podIP: 10.244.1.7}
---
apiVersion: v1
kind: Pod
metadata: {namespace: billing, name: api, labels: {app: api}}
spec:
  nodeName: node-2
  containers:
  - {name: api, image: api}
status: {podIP: 10.244.2.5}
---
apiVersion: v1
kind: Pod
metadata: {namespace: kube-system, name: dns, labels: {app: dns}}
spec:
  nodeName: node-2
  containers:
  - {name: dns, image: dns}
status: {podIP: 10.244.2.10}
