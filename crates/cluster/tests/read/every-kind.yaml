apiVersion: v1
kind: Namespace
metadata: {name: shop, labels: {user: red}}
---
apiVersion: v1
kind: Node
metadata: {name: node-1, labels: {role: edge}}
status:
  addresses:
  - {type: Hostname, address: node-1}
  - {type: InternalIP, address: 172.18.0.1}
  - {type: ExternalIP, address: "2001:db8::1"}
---
apiVersion: v1
kind: Pod
metadata:
  name: web
  namespace: shop
  labels: {app: web}
  creationTimestamp: "1970-01-01T01:00:10+01:00"
  deletionTimestamp: 2025-01-31T12:00:00Z
  managedFields:
  - fieldsV1: {"f:spec": {'k:{"name":"web"}': {.: {}}}}
spec:
  nodeName: node-1
  initContainers:
  - {name: setup, ports: [{name: setup, containerPort: 1}]}
  - {name: proxy, restartPolicy: Always, ports: [{name: dns, containerPort: 53, protocol: UDP}]}
  containers:
  - name: web
    env: [{name: A, value: "\"quoted\""}]
    ports: [{name: http, containerPort: 80}, {containerPort: 81}]
status:
  phase: Running
  podIP: 10.0.0.9
  podIPs: [{ip: 10.0.0.1}, {ip: "fd00::1"}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: PodAttachment
metadata: {name: web-storage, namespace: shop}
spec: {pod: web, network: storage, addresses: [192.168.0.1], ofport: 7, mac: "0a:58:00:00:00:01"}
---
apiVersion: tenantflow.dev/v1alpha1
kind: NodeGateway
metadata: {name: node-1}
spec: {addresses: [10.0.0.254]}
---
apiVersion: tenantflow.dev/v1alpha1
kind: DNSAnswer
metadata: {name: www.example.com}
spec: {addresses: [192.0.2.1], namespaces: [{name: shop, addresses: [192.0.2.2], expired: [192.0.2.3]}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web, namespace: shop}
spec:
  podSelector:
    matchLabels: {app: web}
    matchExpressions:
    - {key: a, operator: In, values: [x, z]}
    - {key: b, operator: NotIn, values: [x]}
    - {key: c, operator: Exists}
    - {key: d, operator: DoesNotExist}
  ingress:
  - from:
    - podSelector: {}
    - namespaceSelector: {matchLabels: {user: red}}
    - ipBlock: {cidr: 10.1.2.3/8, except: [10.9.0.0/16]}
    ports: [{port: 80}, {port: 90, endPort: 99, protocol: SCTP}, {port: http}, {protocol: UDP}]
  egress:
  - {}
---
apiVersion: policy.networking.k8s.io/v1alpha1
kind: AdminNetworkPolicy
metadata: {name: admin}
spec:
  priority: 7
  subject: {pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}}
  ingress:
  - name: early
    action: Pass
    from:
    - namespaces: {sameLabels: [user]}
    - namespaces: {namespaceSelector: {matchLabels: {user: red}}}
    - pods: {namespaces: {notSameLabels: [user]}, podSelector: {matchLabels: {app: web}}}
    - tenant: NotSame
    ports:
    - portNumber: {port: 80}
    - portRange: {protocol: UDP, start: 1, end: 9}
    - namedPort: http
  egress:
  - action: Allow
    to:
    - nodes: {matchLabels: {role: edge}}
    - networks: ["::/0"]
    - domainNames: ["*.example.com"]
---
apiVersion: policy.networking.k8s.io/v1alpha1
kind: BaselineAdminNetworkPolicy
metadata: {name: default}
spec:
  subject: {tenantNamespaces: default}
  ingress: [{action: Deny, from: [{namespaces: {}}]}]
---
apiVersion: policy.networking.k8s.io/v1alpha2
kind: ClusterNetworkPolicy
metadata: {name: cluster}
spec:
  tier: Baseline
  priority: 1000
  subject: {namespaces: {}}
  ingress:
  - action: Accept
    from: [{pods: {namespaceSelector: {}, podSelector: {}}}]
    protocols:
    - tcp: {destinationPort: {number: 80}}
    - sctp: {destinationPort: {range: {start: 1, end: 9}}}
    - destinationNamedPort: http
  - action: Deny
    from: [{namespaces: {}}]
    ports: [{portNumber: {protocol: UDP, port: 53}}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: TenantDefinition
metadata: {name: default}
spec:
  labels: [user]
  unlabeled: OwnTenant
  tenancyType: Soft
  mode: Audit
  rules: [{tier: Baseline, priority: 50, tenant: Same, action: Pass}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: ClusterDefaultPolicy
metadata: {name: default}
spec:
  tenancyLabels: [user]
  userNamespaces: {matchLabels: {user: red}}
  ingress: {withinUserNamespace: Allow, withinTenant: DefaultAllow}
  egress: {withinPodNetwork: DefaultDeny, default: Deny}
---
apiVersion: tenantflow.dev/v1alpha1
kind: DenyPolicy
metadata: {name: deny, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  mode: Audit
  ingress: [{name: ssh, from: [{podSelector: {}}], ports: [{port: 22}]}]
  egress: [{to: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: AllowPolicy
metadata: {name: allow, namespace: shop}
spec:
  podSelector: {matchLabels: {app: web}}
  ingress: [{name: ping, from: [{tenant: Same}], ports: [{protocol: ICMP, icmpType: 8, icmpCode: 0}, {protocol: ICMPv6}]}]
  egress: [{to: [{domainNames: ["*.example.com"]}], ports: [{port: 443}]}]
---
apiVersion: access.smi-spec.io/v1alpha3
kind: TrafficTarget
metadata: {name: api, namespace: shop}
spec:
  destination: {kind: ServiceAccount, name: api, namespace: shop}
  sources: [{kind: ServiceAccount, name: web, namespace: shop}]
  rules: [{kind: TCPRoute, name: api}, {kind: UDPRoute, name: api}, {kind: HTTPRouteGroup, name: api, matches: [read]}]
---
apiVersion: specs.smi-spec.io/v1alpha4
kind: TCPRoute
metadata: {name: api, namespace: shop}
spec: {matches: {name: http, ports: [8080]}}
---
apiVersion: specs.smi-spec.io/v1alpha4
kind: UDPRoute
metadata: {name: api, namespace: shop}
spec: {}
---
apiVersion: specs.smi-spec.io/v1alpha4
kind: HTTPRouteGroup
metadata: {name: api, namespace: shop}
spec:
  matches: [{name: read, pathRegex: /items, methods: [GET], headers: {x-team: red.*}}]
---
apiVersion: tenantflow.dev/v1alpha1
kind: PolicySuspension
metadata: {name: outage, creationTimestamp: "2026-01-31T11:00:00Z"}
spec: {target: {kind: DenyPolicy, namespace: shop, name: deny}, by: on-call, reason: an outage}
---
apiVersion: tenantflow.dev/v1alpha1
kind: FlowBudget
metadata: {name: default}
spec: {perNamespace: 900, perTenant: 9000, namespaces: {shop: 5000}, tenants: {user=red: 7000}}
