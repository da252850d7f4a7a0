# shellcheck shell=bash disable=SC2154
# The story's beginning and end in policy-only mode, where the plugin $primary has the pods' network.

# Does what the owner of that plugin would, as Flannel does.
install_primary() {
  local config ranges
  read -ra ranges <<<"$(kubectl get node node-1 --output 'jsonpath={.spec.podCIDRs[*]}')"
  ((${#ranges[@]} == 2)) || return
  config='{"cniVersion": "1.0.0", "name": "other", "plugins": [
    {"type": "'$primary'", "isGateway": true, "hairpinMode": true, "ipMasq": true,
     "ipam": {"type": "host-local", "ranges": [[{"subnet": "'${ranges[0]}'"}], [{"subnet": "'${ranges[1]}'"}]],
              "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]}},
    {"type": "portmap", "capabilities": {"portMappings": true}}]}'
  on_node "
    mkdir -p /opt/cni/bin /etc/cni/net.d
    cp /usr/lib/cni/{$primary,host-local,loopback,portmap} /opt/cni/bin
    [[ -z '$kernel' ]] || modprobe br_netfilter
    for end in --source --destination; do
      iptables --append FORWARD \$end 10.244.0.0/16 --jump ACCEPT
      ip6tables --append FORWARD \$end fd00:244::/56 --jump ACCEPT
    done
    echo '$config' >/etc/cni/net.d/10-other.conflist"
}

unpoliced_events() { kubectl get events --namespace "$1" --field-selector reason=Unpoliced --output name; }
addresses_of() { kubectl get pod "$2" --namespace "$1" --output 'jsonpath={.status.podIPs[*].ip}'; }

install_after_primary() {
  say "the plugin $primary gives pods their network"
  eventually install_primary
  eventually kubectl apply --filename "$here/workloads.yaml"
  eventually sees blog "$outside:5432=${node[0]}"

  say "helm install in policy-only mode, and the pods that ran before are reported"
  kubectl taint node node-1 tenantflow.dev/agent-not-ready:NoSchedule >/dev/null
  install_chart policy-only --set agent.removeTaint=true
  eventually has_installed
  eventually has_no_output kubectl get node node-1 --output 'jsonpath={.spec.taints}'
  [[ -z $kernel ]] || on_node 'ip link show ovs-system >/dev/null'
  eventually has_output unpoliced_events shop
  sees blog "$outside:5432=${node[0]}"
  eventually kubectl apply --filename "$here/tenancy.yaml"

  say "their successors are policed"
  kubectl delete pods --all --namespace shop >/dev/null
  kubectl delete pods --all --namespace blog >/dev/null
  kubectl apply --filename "$here/workloads.yaml" >/dev/null
  await_verdicts
}

uninstall_after_primary() {
  local v4 v6
  say "helm uninstall, and the pods go on with the plugin $primary alone"
  helm uninstall "${release[@]}" >/dev/null
  eventually has_no_output kubectl get all,leases,secrets,roles --namespace tenantflow-system --output name
  read -r v4 v6 <<<"$(addresses_of shop web)"
  eventually sees blog "$web:80=open" "$v4:80=open" "[$v6]:80=open" "$outside:5432=${node[0]}"
  eventually sees outside "${node[0]}:20080=${hub[0]}" "${node[0]}:30080=open"
  footprint | grep -vx /opt/cni/bin/tenantflow-cni >"$work/footprint"
  ! grep -E 'tenantflow|^t[fn]|ovs' "$work/footprint" || fail "That is left of ours."
  kubectl delete pod client --namespace blog >/dev/null
  kubectl apply --filename "$here/workloads.yaml" >/dev/null
  eventually sees blog "$web:80=open"
}
