# A Service's `externalIPs` take all traffic for those addresses, from every tenant's pods and from the
# nodes (CVE-2020-8554). With this, adding one takes the verb `assign` on `services/externalips`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: tenantflow-external-ips}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [services], operations: [CREATE, UPDATE]}
  variables:
  - {name: before, expression: "oldObject == null ? [] : oldObject.spec.?externalIPs.orValue([])"}
  validations:
  - expression: >-
      object.spec.?externalIPs.orValue([]).all(address, address in variables.before) ||
      authorizer.group('').resource('services').subresource('externalips').namespace(request.namespace).check('assign').allowed()
    message: An external IP takes every tenant's traffic for that address, so adding one takes the verb assign on services/externalips
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: tenantflow-external-ips}
spec:
  policyName: tenantflow-external-ips
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-assign-external-ips}
rules:
- {apiGroups: [""], resources: [services/externalips], verbs: [assign]}
