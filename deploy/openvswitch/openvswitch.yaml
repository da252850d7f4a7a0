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
          trap 'jobs -p | xargs --no-run-if-empty kill 2>/dev/null || true; wait' EXIT
          trap exit TERM
          # The database outlasts this pod, as the pods' ports do. Like them, it does not outlast a reboot.
          database=/run/tenantflow/openvswitch.db
          # The daemons of the pod before this one hold the lock until they have ended.
          exec 9>/run/tenantflow/openvswitch.lock
          flock 9
          has_own_switch() {
            if [[ -e $database ]]; then
              ovs-vsctl --timeout=10 --no-wait show
            else
              # It may be restarting, or have crashed.
              compgen -G '/var/run/openvswitch/*.pid' || ovs-vsctl --timeout=5 --retry --no-wait show
            fi
          }
          if has_own_switch &>/dev/null; then
            echo "This node runs its own Open vSwitch."
            sleep infinity &
          else
            if [[ -e $database ]]; then ovsdb-tool convert $database; else ovsdb-tool create $database; fi
            # The pidfiles stay, since each daemon refuses to start while another has its own locked.
            rm -f /var/run/openvswitch/ovs{db-server,-vswitchd}.*.ctl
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
