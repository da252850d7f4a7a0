# CoreDNS, and the pods of two tenants.
apiVersion: v1
kind: ServiceAccount
metadata: {name: coredns, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: coredns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
- {kind: ServiceAccount, name: coredns, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns, namespace: kube-system}
data:
  Corefile: |
    cluster.local {
      kubernetes
    }
    example.com {
      hosts {
        192.168.77.254 outside.example.com
        ttl 1
      }
    }
---
apiVersion: v1
kind: Pod
metadata: {name: coredns, namespace: kube-system, labels: {app: coredns}}
spec:
  serviceAccountName: coredns
  terminationGracePeriodSeconds: 0
  containers:
  - name: coredns
    image: peer:1
    command: [/coredns, -conf, /config/Corefile]
    volumeMounts: [{name: config, mountPath: /config}]
  volumes: [{name: config, configMap: {name: coredns}}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns, namespace: kube-system}
spec:
  clusterIP: 10.96.0.10
  selector: {app: coredns}
  ports: [{port: 53, protocol: UDP}]
---
apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {tenant: red}}
---
apiVersion: v1
kind: Namespace
metadata: {name: blog, labels: {tenant: blue}}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web}
  annotations:
    kubernetes.io/ingress-bandwidth: 100M
    kubernetes.io/egress-bandwidth: 100M
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - name: web
    image: peer:1
    args: [serve]
    ports:
    - {containerPort: 80, hostPort: 20080}
    - {containerPort: 5432, hostPort: 20432}
    readinessProbe: {httpGet: {port: 80}, periodSeconds: 3, timeoutSeconds: 30}
---
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: shop, labels: {app: client}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - name: client
    image: peer:1
    # One question for each name, asked once, so that no lost answer is made up for.
    env: [{name: RES_OPTIONS, value: "attempts:1 timeout:30 no-aaaa"}]
---
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: blog, labels: {app: client}}
spec:
  terminationGracePeriodSeconds: 0
  containers:
  - name: client
    image: peer:1
    env: [{name: RES_OPTIONS, value: "attempts:1 timeout:30 no-aaaa"}]
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec:
  type: NodePort
  clusterIP: 10.96.0.20
  clusterIPs: [10.96.0.20, "fd96::20"]
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports:
  - {name: http, port: 80, nodePort: 30080}
  - {name: sql, port: 5432, nodePort: 30432}
---
apiVersion: v1
kind: Service
metadata: {name: web-local, namespace: shop}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  ipFamilyPolicy: RequireDualStack
  selector: {app: web}
  ports:
  - {name: http, port: 80, nodePort: 31080}
  - {name: sql, port: 5432, nodePort: 31432}
---
# In place of upstream's, and it takes any spec.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: adminnetworkpolicies.policy.networking.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for tests"}
spec:
  group: policy.networking.k8s.io
  scope: Cluster
  names: {kind: AdminNetworkPolicy, plural: adminnetworkpolicies}
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
