{{- with lookup "v1" "ConfigMap" .Release.Namespace "tenantflow" }}
{{- $old := dig "metadata" "annotations" "tenantflow.dev/mode" "full" . }}
{{- if ne $old $.Values.mode }}
{{- fail (printf "The release has the mode %s. Uninstall it before you install the mode %s" $old $.Values.mode) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: tenantflow
  namespace: {{ quote .Release.Namespace }}
  annotations: {tenantflow.dev/mode: {{ .Values.mode }}}
{{- if .Values.apiServer.host }}
data:
  # The API server's own address. Where kube-proxy runs, you may remove both lines instead.
  KUBERNETES_SERVICE_HOST: {{ toYaml .Values.apiServer.host }}
  KUBERNETES_SERVICE_PORT: {{ quote .Values.apiServer.port }}
{{- end }}
{{- if ne .Values.mode "ovn" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tenantflow-agent, namespace: {{ quote .Release.Namespace }}}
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
        tenantflow.dev/api-server: {{ toJson .Values.apiServer | sha256sum | trunc 16 | quote }}
    spec:
      serviceAccountName: tenantflow-agent
      terminationGracePeriodSeconds: 120
      {{- include "tenantflow.everyNode" . | nindent 6 }}
      containers:
      - name: agent
        {{- include "tenantflow.image" . | nindent 8 }}
        command:
        - tenantflow-agent
        - run
        {{- include "tenantflow.modeFlag" . | trim | nindent 8 }}
        {{- if and .Values.agent.masquerade (eq .Values.mode "full") }}
        - --masquerade
        {{- end }}
        {{- range .Values.agent.extraArgs }}
        - {{ quote . }}
        {{- end }}
        {{- include "tenantflow.environment" . | nindent 8 }}
        - name: POD_GENERATION
          valueFrom:
            fieldRef: {fieldPath: "metadata.labels['pod-template-generation']"}
        # It writes the host port's settings in /proc/sys, which is otherwise read-only.
        securityContext: {privileged: true, readOnlyRootFilesystem: true}
        resources: {{- toYaml .Values.agent.resources | nindent 10 }}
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
        {{- include "tenantflow.image" . | nindent 8 }}
        command:
        - tenantflow-agent
        - install
        {{- if .Values.agent.removeTaint }}
        - --remove-taint
        {{- end }}
        {{- include "tenantflow.modeFlag" . | trim | nindent 8 }}
        {{- include "tenantflow.cniFlags" . | nindent 8 }}
        {{- include "tenantflow.environment" . | nindent 8 }}
        # SELinux keeps other containers from the host's folders.
        securityContext: {privileged: true, readOnlyRootFilesystem: true}
        resources:
          requests: {cpu: 5m, memory: 16Mi}
          limits: {memory: 256Mi}
        volumeMounts:
        - {name: cni-bin, mountPath: {{ quote .Values.cni.binDir }}}
        - {name: cni-conf, mountPath: {{ quote .Values.cni.confDir }}}
      volumes:
      - {name: state, hostPath: {path: /run/tenantflow, type: DirectoryOrCreate}}
      - {name: ovs, hostPath: {path: /var/run/openvswitch, type: DirectoryOrCreate}}
      - {name: xtables-lock, hostPath: {path: /run/xtables.lock, type: FileOrCreate}}
      {{- include "tenantflow.cniVolumes" . | nindent 6 }}
{{- end }}
