# Written by scripts/generate-deploy from charts/tenantflow/templates/delegation.yaml.
---
# What a tenant may write. Grant it with a RoleBinding in each of the tenant's namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-tenant}
rules:
- apiGroups: [tenantflow.dev]
  resources: [denypolicies]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [tenantflow.dev]
  resources: [allowpolicies]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [access.smi-spec.io]
  resources: [traffictargets]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [specs.smi-spec.io]
  resources: [tcproutes]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [specs.smi-spec.io]
  resources: [udproutes]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
- apiGroups: [specs.smi-spec.io]
  resources: [httproutegroups]
  verbs: [get, list, watch, create, update, patch, delete, deletecollection]
# The agents tell of faults, budgets and suspensions in these.
- apiGroups: ["", events.k8s.io]
  resources: [events]
  verbs: [get, list, watch]
---
# For whoever is paged. Grant it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-break-glass}
rules:
- apiGroups: [tenantflow.dev]
  resources: [policysuspensions]
  verbs: [get, list, watch, create, update, patch, delete]
---
# Whoever makes or changes a suspension signs it. Its age is how long its target has been suspended.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantflow-suspensions}
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: [tenantflow.dev]
      apiVersions: ["*"]
      resources: [policysuspensions]
      operations: [CREATE, UPDATE]
  validations:
  - expression: object.spec.by == request.userInfo.username || (oldObject != null && object.spec == oldObject.spec)
    messageExpression: "'spec.by must be your own name, ' + request.userInfo.username"
    reason: Forbidden
  - expression: oldObject == null || object.spec.target == oldObject.spec.target
    message: spec.target cannot change; make another suspension
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantflow-suspensions}
spec:
  policyName: tenantflow-suspensions
  validationActions: [Deny]
