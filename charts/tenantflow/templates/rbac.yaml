{{- if ne .Values.mode "ovn" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenantflow-agent, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-agent}
rules:
{{- $kinds := .Files.Get "files/kinds.json" | fromJsonArray }}
{{- range $kinds }}
- {apiGroups: [{{ quote .group }}], resources: [{{ .plural }}], verbs: [list, watch]}
{{- end }}
- {apiGroups: [""], resources: [services], verbs: [list, watch]}
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
- {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list, watch]}
# To tell an absent CRD from a server that is starting, and to notice when it comes.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  {{- range $kinds }}{{ if .custom }}
  - {{ .plural }}.{{ .group }}
  {{- end }}{{ end }}
  verbs: [list, watch]
{{- if .Values.agent.removeTaint }}
- {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
{{- end }}
# To report faults.
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
{{- range $kinds }}{{ if eq .role "ClusterPolicy" }}
- {apiGroups: [{{ .group }}], resources: [{{ .plural }}/status], verbs: [patch]}
{{- end }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantflow-agent}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantflow-agent}
subjects:
- {kind: ServiceAccount, name: tenantflow-agent, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantflow-agent, namespace: {{ quote .Release.Namespace }}}
rules:
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [list, watch, create, patch]
# The certificate by which the controller and an agent know each other.
- {apiGroups: [""], resources: [secrets], resourceNames: [tenantflow-agent], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenantflow-agent, namespace: {{ quote .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantflow-agent}
subjects:
- {kind: ServiceAccount, name: tenantflow-agent, namespace: {{ quote .Release.Namespace }}}
{{- end }}
