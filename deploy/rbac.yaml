# Written by scripts/generate-deploy from charts/tenantflow/templates/rbac.yaml.
apiVersion: v1
kind: Namespace
metadata:
  name: tenantflow-system
  labels: {pod-security.kubernetes.io/enforce: privileged}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenantflow-agent, namespace: "tenantflow-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-agent}
rules:
- apiGroups: [""]
  resources: [namespaces, nodes, pods, services]
  verbs: [list, watch]
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies, servicecidrs]
  verbs: [list, watch]
- apiGroups: [policy.networking.k8s.io]
  resources: [adminnetworkpolicies, baselineadminnetworkpolicies, clusternetworkpolicies]
  verbs: [list, watch]
- apiGroups: [tenantflow.dev]
  resources: [tenantdefinitions, clusterdefaultpolicies, providernetworks, subnetpools, routers, floatingips, allocationrecords]
  verbs: [list, watch]
- apiGroups: [tenantflow.dev]
  resources: [denypolicies, policysuspensions, flowbudgets]
  verbs: [list, watch]
- apiGroups: [access.smi-spec.io]
  resources: [traffictargets]
  verbs: [list, watch]
- apiGroups: [specs.smi-spec.io]
  resources: [tcproutes, udproutes, httproutegroups]
  verbs: [list, watch]
- apiGroups: [k8s.cni.cncf.io]
  resources: [network-attachment-definitions]
  verbs: [list, watch]
# To tell an absent CRD from a server that is starting, and to notice when it comes.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  - adminnetworkpolicies.policy.networking.k8s.io
  - baselineadminnetworkpolicies.policy.networking.k8s.io
  - clusternetworkpolicies.policy.networking.k8s.io
  - tenantdefinitions.tenantflow.dev
  - clusterdefaultpolicies.tenantflow.dev
  - denypolicies.tenantflow.dev
  - policysuspensions.tenantflow.dev
  - flowbudgets.tenantflow.dev
  - traffictargets.access.smi-spec.io
  - tcproutes.specs.smi-spec.io
  - udproutes.specs.smi-spec.io
  - httproutegroups.specs.smi-spec.io
  - providernetworks.tenantflow.dev
  - subnetpools.tenantflow.dev
  - routers.tenantflow.dev
  - floatingips.tenantflow.dev
  - allocationrecords.tenantflow.dev
  - network-attachment-definitions.k8s.cni.cncf.io
  verbs: [list, watch]
# To report faults.
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
- apiGroups: [policy.networking.k8s.io]
  resources: [adminnetworkpolicies/status, baselineadminnetworkpolicies/status, clusternetworkpolicies/status]
  verbs: [patch]
- apiGroups: [tenantflow.dev]
  resources: [tenantdefinitions/status, clusterdefaultpolicies/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantflow-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantflow-agent}
subjects:
- {kind: ServiceAccount, name: tenantflow-agent, namespace: "tenantflow-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantflow-agent, namespace: "tenantflow-system"}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenantflow-agent, namespace: "tenantflow-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantflow-agent}
subjects:
- {kind: ServiceAccount, name: tenantflow-agent, namespace: "tenantflow-system"}
