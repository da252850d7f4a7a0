# Written by scripts/generate-deploy from charts/tenantflow/templates/uninstall.yaml.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: "tenantflow-system"
  name: tenantflow-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: tenantflow-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [tenantflow-attachments, tenantflow-policies]
  verbs: [delete]
- apiGroups: [apiregistration.k8s.io]
  resources: [apiservices]
  resourceNames: [v1alpha1.agents.tenantflow.dev]
  verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: tenantflow-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tenantflow-uninstall}
subjects:
- {kind: ServiceAccount, name: tenantflow-uninstall, namespace: "tenantflow-system"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: "tenantflow-system"
  name: tenantflow-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
rules:
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [secrets], resourceNames: [tenantflow-controller, tenantflow-agent], verbs: [delete]}
- {apiGroups: [apps], resources: [deployments], resourceNames: [tenantflow-controller], verbs: [delete]}
- {apiGroups: [apps], resources: [daemonsets], verbs: [create]}
- {apiGroups: [apps], resources: [daemonsets], resourceNames: [tenantflow-agent, tenantflow-uninstall], verbs: [get, delete]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "tenantflow-system"
  name: tenantflow-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: tenantflow-uninstall}
subjects:
- {kind: ServiceAccount, name: tenantflow-uninstall, namespace: "tenantflow-system"}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: "tenantflow-system"
  name: tenantflow-uninstall
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-weight: "1"
spec:
  template:
    spec:
      serviceAccountName: tenantflow-uninstall
      restartPolicy: OnFailure
      priorityClassName: system-cluster-critical
      hostNetwork: true
      # Not every taint, or it could be given to a node that is down.
      tolerations:
      - {operator: Exists, key: node.kubernetes.io/not-ready}
      - {operator: Exists, key: node.kubernetes.io/network-unavailable}
      - {operator: Exists, key: node.kubernetes.io/unschedulable}
      - {operator: Exists, key: node-role.kubernetes.io/control-plane}
      - {operator: Exists, key: CriticalAddonsOnly}
      nodeSelector:
        kubernetes.io/os: linux
      containers:
      - name: uninstall
        image: tenantflow:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - tenantflow-agent
        - uninstall
        - cluster
        - |-
          {
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "metadata": {
              "name": "tenantflow-uninstall"
            },
            "spec": {
              "selector": {
                "matchLabels": {
                  "app": "tenantflow-uninstall"
                }
              },
              "template": {
                "metadata": {
                  "labels": {
                    "app": "tenantflow-uninstall"
                  }
                },
                "spec": {
                  "automountServiceAccountToken": false,
                  "containers": [
                    {
                      "command": [
                        "sleep",
                        "infinity"
                      ],
                      "image": "tenantflow:0.1.0",
                      "imagePullPolicy": "IfNotPresent",
                      "name": "done"
                    }
                  ],
                  "hostNetwork": true,
                  "hostPID": true,
                  "initContainers": [
                    {
                      "command": [
                        "tenantflow-agent",
                        "uninstall",
                        "node",
                        "--cni-bin-dir=/opt/cni/bin",
                        "--cni-conf-dir=/etc/cni/net.d"
                      ],
                      "env": [
                        {
                          "name": "NODE_NAME",
                          "valueFrom": {
                            "fieldRef": {
                              "fieldPath": "spec.nodeName"
                            }
                          }
                        },
                        {
                          "name": "POD_NAME",
                          "valueFrom": {
                            "fieldRef": {
                              "fieldPath": "metadata.name"
                            }
                          }
                        },
                        {
                          "name": "POD_NAMESPACE",
                          "valueFrom": {
                            "fieldRef": {
                              "fieldPath": "metadata.namespace"
                            }
                          }
                        }
                      ],
                      "envFrom": [
                        {
                          "configMapRef": {
                            "name": "tenantflow"
                          }
                        }
                      ],
                      "image": "tenantflow:0.1.0",
                      "imagePullPolicy": "IfNotPresent",
                      "name": "uninstall",
                      "securityContext": {
                        "privileged": true
                      },
                      "volumeMounts": [
                        {
                          "mountPath": "/run",
                          "name": "run"
                        },
                        {
                          "mountPath": "/opt/cni/bin",
                          "name": "cni-bin"
                        },
                        {
                          "mountPath": "/etc/cni/net.d",
                          "name": "cni-conf"
                        },
                        {
                          "mountPath": "/var/lib/cni",
                          "name": "cni-data"
                        }
                      ]
                    }
                  ],
                  "nodeSelector": {
                    "kubernetes.io/os": "linux"
                  },
                  "priorityClassName": "system-node-critical",
                  "terminationGracePeriodSeconds": 0,
                  "tolerations": [
                    {
                      "operator": "Exists"
                    }
                  ],
                  "volumes": [
                    {
                      "hostPath": {
                        "path": "/run",
                        "type": "Directory"
                      },
                      "name": "run"
                    },
                    {
                      "hostPath": {
                        "path": "/opt/cni/bin",
                        "type": "DirectoryOrCreate"
                      },
                      "name": "cni-bin"
                    },
                    {
                      "hostPath": {
                        "path": "/etc/cni/net.d",
                        "type": "DirectoryOrCreate"
                      },
                      "name": "cni-conf"
                    },
                    {
                      "hostPath": {
                        "path": "/var/lib/cni",
                        "type": "DirectoryOrCreate"
                      },
                      "name": "cni-data"
                    }
                  ]
                }
              }
            }
          }
        envFrom:
        - configMapRef: {name: tenantflow}
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        - name: POD_NAME
          valueFrom:
            fieldRef: {fieldPath: metadata.name}
        - name: POD_NAMESPACE
          valueFrom:
            fieldRef: {fieldPath: metadata.namespace}
        securityContext:
          runAsUser: 65534
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
