# Written by scripts/generate-deploy from charts/tenantflow/templates/controller.yaml.
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: tenantflow-controller, namespace: "tenantflow-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tenantflow-controller}
rules:
- {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: ["tenantflow.dev"], resources: [tenantdefinitions], verbs: [list, watch]}
- {apiGroups: ["tenantflow.dev"], resources: [providernetworks], verbs: [list, watch]}
- {apiGroups: ["tenantflow.dev"], resources: [subnetpools], verbs: [list, watch]}
- {apiGroups: ["tenantflow.dev"], resources: [routers], verbs: [list, watch]}
- {apiGroups: ["tenantflow.dev"], resources: [floatingips], verbs: [list, watch]}
- {apiGroups: ["k8s.cni.cncf.io"], resources: [network-attachment-definitions], verbs: [list, watch]}
- {apiGroups: ["tenantflow.dev"], resources: [allocationrecords], verbs: [list, watch]}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
  - tenantdefinitions.tenantflow.dev
  - providernetworks.tenantflow.dev
  - subnetpools.tenantflow.dev
  - routers.tenantflow.dev
  - floatingips.tenantflow.dev
  - network-attachment-definitions.k8s.cni.cncf.io
  - allocationrecords.tenantflow.dev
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
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tenantflow-controller}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantflow-controller}
subjects:
- {kind: ServiceAccount, name: tenantflow-controller, namespace: "tenantflow-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: tenantflow-controller, namespace: "tenantflow-system"}
rules:
# RBAC cannot limit these creations to a name.
- {apiGroups: [""], resources: [secrets], verbs: [create]}
- {apiGroups: [""], resources: [secrets], resourceNames: [tenantflow-controller], verbs: [get, update]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [tenantflow-controller], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: tenantflow-controller, namespace: "tenantflow-system"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantflow-controller}
subjects:
- {kind: ServiceAccount, name: tenantflow-controller, namespace: "tenantflow-system"}
---
apiVersion: v1
kind: Service
metadata: {name: tenantflow-controller, namespace: "tenantflow-system"}
spec:
  selector: {app: tenantflow-controller}
  ports: [{port: 443, targetPort: 9747}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: tenantflow-controller, namespace: "tenantflow-system"}
spec:
  replicas: 2
  selector:
    matchLabels: {app: tenantflow-controller}
  template:
    metadata:
      labels: {app: tenantflow-controller}
    spec:
      serviceAccountName: tenantflow-controller
      priorityClassName: system-cluster-critical
      nodeSelector:
        kubernetes.io/os: linux
      # It is what moves routers off a node that has gone, so it must not go with that node.
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app: tenantflow-controller}
      containers:
      - name: controller
        image: tenantflow:0.1.0
        imagePullPolicy: IfNotPresent
        command: [tenantflow-controller]
        env:
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 20m
            memory: 64Mi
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
