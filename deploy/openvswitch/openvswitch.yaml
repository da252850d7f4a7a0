# Written by scripts/generate-deploy from charts/tenantflow/templates/openvswitch.yaml.
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tenantflow-openvswitch, namespace: "tenantflow-system"}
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
      priorityClassName: system-node-critical
      hostNetwork: true
      tolerations:
      - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      containers:
      - name: openvswitch
        image: tenantflow:0.1.0
        imagePullPolicy: IfNotPresent
        command:
        - bash
        - -c
        - |
          # shellcheck shell=bash
          # Runs Open vSwitch until either daemon ends. The arguments are for ovs-vswitchd.
          set -eu
          trap 'jobs -p | xargs --no-run-if-empty kill; wait' EXIT
          trap exit TERM
          if ovs-vsctl --timeout=10 --no-wait show >/dev/null 2>&1; then
            echo "This node runs its own Open vSwitch."
            sleep infinity &
          else
            # The database outlasts this pod, as the pods' ports do. Like them, it does not outlast a reboot.
            database=/run/tenantflow/openvswitch.db
            if [[ -e $database ]]; then ovsdb-tool convert $database; else ovsdb-tool create $database; fi
            rm -f /var/run/openvswitch/ovs{db-server,-vswitchd}.*
            ovsdb-server $database --remote=punix:/var/run/openvswitch/db.sock --pidfile -vsyslog:off &
            ovs-vsctl --retry --no-wait init
            # In a kernel's first 10 s, version 3.1.0 counts no CPU, and then starts no thread for upcalls.
            until read -r uptime _ </proc/uptime && ((${uptime%.*} > 10)); do sleep 1; done
            ovs-vswitchd --pidfile -vsyslog:off "$@" &
          fi
          wait -n
        - openvswitch
        securityContext: {privileged: true}
        resources:
          requests:
            cpu: 100m
            memory: 256Mi
        volumeMounts:
        - {name: state, mountPath: /run/tenantflow}
        - {name: ovs, mountPath: /var/run/openvswitch}
      volumes:
      - {name: state, hostPath: {path: /run/tenantflow, type: DirectoryOrCreate}}
      - {name: ovs, hostPath: {path: /var/run/openvswitch, type: DirectoryOrCreate}}
