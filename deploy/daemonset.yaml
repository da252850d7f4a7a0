# Written by scripts/generate-deploy from charts/tenantflow/templates/daemonset.yaml.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantflow
  namespace: "tenantflow-system"
  annotations: {tenantflow.dev/mode: full}
data:
  # The API server's own address. Where kube-proxy runs, you may remove both lines instead.
  KUBERNETES_SERVICE_HOST: 192.0.2.1
  KUBERNETES_SERVICE_PORT: "6443"
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tenantflow-agent, namespace: "tenantflow-system"}
spec:
  selector:
    matchLabels: {app: tenantflow-agent}
  # The new agent starts beside the old one, and takes over from it. So the pod declares no ports:
  # they would be host ports, which two pods cannot share.
  updateStrategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {app: tenantflow-agent}
      annotations:
        kubectl.kubernetes.io/default-container: agent
        # A change of the ConfigMap alone would replace no pod.
        tenantflow.dev/api-server: "8c61b5fd7ffac541"
    spec:
      serviceAccountName: tenantflow-agent
      terminationGracePeriodSeconds: 120
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations:
      - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
      - name: agent
        image: tenantflow:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - tenantflow-agent
        - run
        - --masquerade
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
        - name: POD_GENERATION
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}
        # It writes the host port's settings in /proc/sys, which is otherwise read-only.
        securityContext: {privileged: true, readOnlyRootFilesystem: true}
        resources:
          limits:
            memory: 2Gi
          requests:
            cpu: 50m
            memory: 128Mi
        # During an upgrade, the old agent would answer the new pod's requests over HTTP.
        livenessProbe:
          exec: {command: [tenantflow-agent, probe, healthz]}
          periodSeconds: 30
          timeoutSeconds: 10
        readinessProbe:
          exec: {command: [tenantflow-agent, probe, readyz]}
          timeoutSeconds: 10
        volumeMounts:
        - {name: state, mountPath: /run/tenantflow}
        - {name: ovs, mountPath: /var/run/openvswitch}
        - {name: xtables-lock, mountPath: /run/xtables.lock}
        # To free the addresses of lost sandboxes.
        - {name: cni-data, mountPath: /var/lib/cni}
      - name: install
        image: tenantflow:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - tenantflow-agent
        - install
        - --cni-bin-dir=/opt/cni/bin
        - --cni-conf-dir=/etc/cni/net.d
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
        # SELinux keeps other containers from the host's folders.
        securityContext: {privileged: true, readOnlyRootFilesystem: true}
        resources:
          requests: {cpu: 5m, memory: 16Mi}
          limits: {memory: 256Mi}
        volumeMounts:
        - {name: cni-bin, mountPath: "/opt/cni/bin"}
        - {name: cni-conf, mountPath: "/etc/cni/net.d"}
      volumes:
      - {name: state, hostPath: {path: /run/tenantflow, type: DirectoryOrCreate}}
      - {name: ovs, hostPath: {path: /var/run/openvswitch, type: DirectoryOrCreate}}
      - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
      - {name: cni-bin, hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}}
      - {name: cni-conf, hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}}
      - {name: cni-data, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
