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
