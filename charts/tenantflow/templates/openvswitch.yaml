{{- if and .Values.openvswitch.enabled (ne .Values.mode "ovn") }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tenantflow-openvswitch, namespace: {{ quote .Release.Namespace }}}
spec:
  selector:
    matchLabels: {app: tenantflow-openvswitch}
  # A new ovs-vswitchd has no flows until the agent has put them back, so you choose when a node gets one.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {app: tenantflow-openvswitch}
    spec:
      automountServiceAccountToken: false
      {{- include "tenantflow.everyNode" . | nindent 6 }}
      containers:
      - name: openvswitch
        {{- include "tenantflow.image" . | nindent 8 }}
        command:
        - bash
        - -c
        - {{ .Files.Get "files/openvswitch.sh" | toYaml | indent 8 | trim }}
        - openvswitch
        {{- range .Values.openvswitch.extraArgs }}
        - {{ quote . }}
        {{- end }}
        securityContext: {privileged: true}
        resources: {{- toYaml .Values.openvswitch.resources | nindent 10 }}
        volumeMounts:
        - {name: state, mountPath: /run/tenantflow}
        - {name: ovs, mountPath: /var/run/openvswitch}
      volumes:
      - {name: state, hostPath: {path: /run/tenantflow, type: DirectoryOrCreate}}
      - {name: ovs, hostPath: {path: /var/run/openvswitch, type: DirectoryOrCreate}}
{{- end }}
