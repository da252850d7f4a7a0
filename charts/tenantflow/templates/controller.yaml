{{- if .Values.controller.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-controller}
rules:
{{- $kinds := list }}
{{- range .Files.Get "files/kinds.json" | fromJsonArray }}
{{- if or (has .role (list "Inventory" "Provider")) (eq .plural "tenantdefinitions") }}
{{- $kinds = append $kinds . }}
- {apiGroups: [{{ quote .group }}], resources: [{{ .plural }}], verbs: [list, watch]}
{{- end }}{{ end }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  {{- range $kinds }}{{ if .custom }}
  - {{ .plural }}.{{ .group }}
  {{- end }}{{ end }}
  verbs: [list, watch]
- apiGroups: [tenantflow.dev]
  resources: [allocationrecords]
  verbs: [create, update, delete]
- apiGroups: [tenantflow.dev]
  resources: [providernetworks/status, subnetpools/status, routers/status, floatingips/status]
  verbs: [patch]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create]
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [tenantflow-attachments]
  verbs: [create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantflow-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantflow-controller}
subjects:
- {kind: ServiceAccount, name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
rules:
# RBAC cannot limit these creations to a name.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [tenantflow-controller], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tenantflow-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantflow-controller}
subjects:
- {kind: ServiceAccount, name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
---
# Whoever may edit a namespace may ask for floating addresses there.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantflow-floating-ips
  labels: {rbac.authorization.k8s.io/aggregate-to-edit: "true"}
rules:
- apiGroups: [tenantflow.dev]
  resources: [floatingips]
  verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: v1
kind: Service
metadata: {name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
spec:
  selector: {app: tenantflow-controller}
  ports: [{port: 443, targetPort: 9747}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenantflow-controller, namespace: {{ quote .Release.Namespace }}}
spec:
  replicas: {{ .Values.controller.replicas }}
  selector:
    matchLabels: {app: tenantflow-controller}
  template:
    metadata:
      labels: {app: tenantflow-controller}
    spec:
      serviceAccountName: tenantflow-controller
      priorityClassName: system-cluster-critical
      {{- include "tenantflow.placement" . | nindent 6 }}
      # It is what moves routers off a node that has gone, so it must not go with that node.
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: tenantflow-controller}
      containers:
      - name: controller
        {{- include "tenantflow.image" . | nindent 8 }}
        command: [tenantflow-controller]
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        resources: {{- toYaml .Values.controller.resources | nindent 10 }}
        securityContext:
          runAsUser: 65534
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        livenessProbe:
          httpGet: {scheme: HTTPS, port: 9747, path: /healthz}
          timeoutSeconds: 10
        readinessProbe:
          httpGet: {scheme: HTTPS, port: 9747, path: /readyz}
          timeoutSeconds: 10
{{- end }}
