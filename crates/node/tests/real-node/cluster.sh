# shellcheck shell=bash disable=SC2154
# A control plane, and a node that it reaches by one link. The caller has private namespaces, which
# are also the world outside the cluster, and has set $here, $target, $work and $kernel.

hub=(192.168.77.254 fd77::fe)
node=(192.168.77.1 fd77::1)

say() { echo "[${SECONDS}s] $*"; }

# eventually COMMAND...: repeats it until it succeeds. Only a hang comes near the deadline.
eventually() {
  local output deadline=$((SECONDS + ${PATIENCE:-600}))
  until output=$("$@" 2>&1); do
    ((SECONDS < deadline)) || fail "It never came about: $*"$'\n'"$output"
    sleep 1
  done
}

daemon() { "$@" &>>"$logs/${1##*/}.log" & }

# on_node SCRIPT: runs it on the node, with its output and status.
on_node() {
  local connection lines
  exec {connection}<>"/dev/tcp/${node[0]}/22" || return
  printf '%s\0' "$1" >&$connection
  mapfile -t lines <&$connection
  exec {connection}>&-
  ((${#lines[@]} < 2)) || printf '%s\n' "${lines[@]:0:${#lines[@]}-1}"
  [[ ${lines[*]: -1} == 0 ]]
}

start_control_plane() {
  ip -batch - <<END
link set lo up
link add name hub up type bridge
address add ${hub[0]}/24 dev hub
address add ${hub[1]}/64 dev hub nodad
END
  ethtool --offload hub tx off >/dev/null
  local key=(-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes)
  openssl req "${key[@]}" -subj /CN=authority -keyout ca.key -out ca.crt 2>/dev/null
  openssl req "${key[@]}" -subj /CN=server -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:${hub[0]},IP:10.96.0.1" 2>/dev/null
  openssl req "${key[@]}" -subj /CN=front-proxy -keyout proxy.key -out proxy.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE 2>/dev/null
  echo admin-token,admin,1,system:masters >tokens.csv
  export KUBECONFIG=$work/kubeconfig KUBECACHEDIR=$work/cache HELM_CACHE_HOME=$work/cache
  {
    kubectl config set-cluster test --server "https://${hub[0]}:6443" --certificate-authority ca.crt --embed-certs
    kubectl config set-credentials admin --token admin-token
    kubectl config set-context test --cluster test --user admin
    kubectl config use-context test
  } >/dev/null
  daemon etcd --data-dir etcd --unsafe-no-fsync
  daemon kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "${hub[0]}" \
    --tls-cert-file tls.crt --tls-private-key-file tls.key --token-auth-file tokens.csv --authorization-mode RBAC \
    --service-account-issuer test --service-account-key-file tls.crt --service-account-signing-key-file tls.key \
    --service-cluster-ip-range 10.96.0.0/24,fd96::/112 --allow-privileged --kubelet-preferred-address-types InternalIP \
    --proxy-client-cert-file proxy.crt --proxy-client-key-file proxy.key --requestheader-client-ca-file ca.crt \
    --requestheader-username-headers X-Remote-User --requestheader-group-headers X-Remote-Group --enable-aggregator-routing
  eventually kubectl get --raw /readyz
  daemon kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 --root-ca-file ca.crt \
    --allocate-node-cidrs --cluster-cidr 10.244.0.0/16,fd00:244::/56 --node-monitor-grace-period 10m \
    --flex-volume-plugin-dir "$work/volume-plugins"
  daemon kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
}

# The node's disk has the images from the start, since unpacking them under emulation takes minutes.
make_disk() {
  local buildah=(buildah --root "$work/images" --runroot "$work/images/run" --storage-driver vfs)
  mkdir -p peer
  strip -o peer/peer "$target/debug/examples/peer"
  cp "$(command -v coredns)" peer
  { ldd peer/peer peer/coredns 2>/dev/null || true; } | grep -o '/[^ ]*\.so[.0-9]*' | sort -u | xargs cp --parents --target-directory peer
  printf 'FROM scratch\nCOPY . /\nENTRYPOINT ["/peer"]\nCMD ["pause"]\n' >peer/Dockerfile
  "${buildah[@]}" build --quiet --tag docker-archive:peer.tar:peer:1 peer >/dev/null

  printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >unpack.toml
  mount -t tmpfs run /run
  daemon containerd --config unpack.toml --root "$work/disk/var/lib/containerd"
  local containerd=$! ctr=(ctr --namespace k8s.io images) image
  eventually test -S /run/containerd/containerd.sock
  "${ctr[@]}" import peer.tar >/dev/null
  "${ctr[@]}" import "$target/image/tenantflow.tar" >/dev/null
  image=$("${ctr[@]}" list --quiet | grep /tenantflow:)
  "${ctr[@]}" tag "$image" "${image%:*}:next" >/dev/null
  kill $containerd
  wait $containerd || true
  [[ -z $kernel ]] || mkfs.ext4 -q -d disk disk.ext4 4G >/dev/null
}

power_on() {
  if [[ -n $kernel ]]; then
    ip tuntap add node mode tap
    TMPDIR=$work GUEST_TAP=node GUEST_DISK=$work/disk.ext4 CARGO_TARGET_DIR=$target unshare --pid --fork --kill-child \
      "$here/../../../../scripts/guest" "$here/boot" "$work" /mnt &>>"$logs/boot.log" &
    machine=$!
  else
    unshare --mount --net --uts --ipc --pid --fork --kill-child --mount-proc \
      "$here/boot" "$work" "$work/disk" &>>"$logs/boot.log" &
    machine=$!
    until [[ ! /proc/$machine/ns/net -ef /proc/self/ns/net ]]; do sleep 0.1; done
    ip link add name node type veth peer name eth0 address 02:00:00:00:00:01 netns $machine
  fi
  ip link set node master hub up
  ip neighbour flush dev hub
  eventually on_node true
  start_proxy "$proxy_mode"
}

cut_power() {
  { kill -KILL "$machine" && wait "$machine"; } 2>/dev/null || true
  machine=
}

# Nothing is shut down first. This returns once the disk is free.
power_off() {
  on_node sync
  ip link delete node
  cut_power
  [[ -n $kernel ]] || eventually flock --nonblock "$work/disk/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db" true
}

# start_proxy MODE: in place of the kube-proxy that runs, and of its rules.
start_proxy() {
  proxy_mode=$1
  on_node "
    if [[ -e /run/kube-proxy.pid ]]; then
      kill -KILL \$(</run/kube-proxy.pid)
      kube-proxy --cleanup &>>/var/log/kube-proxy.log || true
    fi
    [[ $1 != ipvs ]] || modprobe --all ip_vs_rr dummy
    kube-proxy --kubeconfig '$work/kubeconfig' --proxy-mode $1 --cluster-cidr 10.244.0.0/16,fd00:244::/56 \
      --conntrack-max-per-core 0 &>>/var/log/kube-proxy.log &
    echo \$! >/run/kube-proxy.pid"
  eventually on_node "busybox wget -qO- http://127.0.0.1:10249/proxyMode | grep -x $1"
}

save_logs() {
  kubectl get pods,nodes,events --all-namespaces --output wide --request-timeout 10s &>"$logs/objects.log" || true
  on_node 'tail -n 200 /var/log/*.log /var/log/pods/*/*/*.log; nft list ruleset' &>"$logs/node.log" || true
  # Where only the output is kept, this is all that there is to go by.
  grep -E '^[^ ]+ +(pod/|[^ ]+ +Warning)' "$logs/objects.log" | tr -s ' ' | cut -c-300 | tail -n 20 >&2 || true
}
