# Written by scripts/generate-deploy from charts/tenantflow/templates/tenancy-labels.yaml.
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-assign-tenants}
rules:
- apiGroups: [tenantflow.dev]
  resources: [tenantdefinitions, clusterdefaultpolicies]
  verbs: [assign]
---
# Whoever labels namespaces chooses tenants. With this, adding, changing or removing a label that tenancy
# reads takes the verb `assign` on the object that names it. The role at the end grants that.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantflow-tenant-labels}
spec:
  paramKind: {apiVersion: tenantflow.dev/v1alpha1, kind: TenantDefinition}
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      # An update of either subresource can change labels too.
      resources: [namespaces, namespaces/status, namespaces/finalize]
      operations: [CREATE, UPDATE]
  variables:
  - {name: before, expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"}
  - {name: after, expression: "object.metadata.?labels.orValue({})"}
  - name: changed
    expression: >-
      params.spec.labels.filter(key, key != 'kubernetes.io/metadata.name' &&
        variables.before[?key] != variables.after[?key])
  validations:
  - expression: >-
      size(variables.changed) == 0 ||
      authorizer.group('tenantflow.dev').resource('tenantdefinitions').name(params.metadata.name).check('assign').allowed()
    messageExpression: >-
      'the label ' + variables.changed[0] + ' chooses the tenant, so changing it takes the verb assign on TenantDefinition ' +
      params.metadata.name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantflow-default-labels}
spec:
  paramKind: {apiVersion: tenantflow.dev/v1alpha1, kind: ClusterDefaultPolicy}
  matchConstraints:
    resourceRules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [namespaces, namespaces/status, namespaces/finalize]
      operations: [CREATE, UPDATE]
  variables:
  - {name: before, expression: "oldObject == null ? {} : oldObject.metadata.?labels.orValue({})"}
  - {name: after, expression: "object.metadata.?labels.orValue({})"}
  - name: keys
    expression: >-
      params.spec.?tenancyLabels.orValue([]) +
      params.spec.?userNamespaces.?matchLabels.orValue({}).map(key, key) +
      params.spec.?userNamespaces.?matchExpressions.orValue([]).map(it, it.key)
  - name: changed
    expression: >-
      variables.keys.filter(key, key != 'kubernetes.io/metadata.name' &&
        variables.before[?key] != variables.after[?key])
  validations:
  - expression: >-
      size(variables.changed) == 0 ||
      authorizer.group('tenantflow.dev').resource('clusterdefaultpolicies').name(params.metadata.name).check('assign').allowed()
    messageExpression: >-
      'the label ' + variables.changed[0] + ' chooses the defaults, so changing it takes the verb assign on ClusterDefaultPolicy ' +
      params.metadata.name
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantflow-tenant-labels}
spec:
  policyName: tenantflow-tenant-labels
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantflow-default-labels}
spec:
  policyName: tenantflow-default-labels
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
