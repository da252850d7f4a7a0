apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: red}}}
- apiVersion: v1
  kind: Node
  metadata: {name: node-1}
  status: {addresses: [{type: InternalIP, address: 192.168.0.1}]}
- apiVersion: v1
  kind: Pod
  metadata: {name: web, namespace: shop, labels: {app: web}}
  spec:
    nodeName: node-1
    containers: [{name: web, ports: [{name: http, containerPort: 80}]}]
  status: {podIPs: [{ip: 10.0.0.2}, {ip: "fd00::2"}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  ingress:
  - from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}, {namespaceSelector: {}}]
    ports: [{port: http}, {protocol: UDP, port: 53, endPort: 99}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: TenantDefinition
metadata: {name: default}
spec:
  labels: [team]
  tenancyType: Hard
---
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata: {name: dns}
spec:
  tier: Admin
  priority: 10
  subject: {namespaces: {}}
  egress:
  - action: Accept
    to:
    - pods:
        namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
        podSelector: {matchLabels: {k8s-app: kube-dns}}
---
apiVersion: tenantflow.dev/v1alpha1
kind: ClusterDefaultPolicy
metadata: {name: default}
spec:
  tenancyLabels: [team]
  userNamespaces: {matchExpressions: [{key: team, operator: Exists}]}
  ingress:
    withinUserNamespace: DefaultAllow
    withinTenant: DefaultDeny
    withinPodNetwork: Deny
