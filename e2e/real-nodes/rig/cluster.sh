#!/usr/bin/env bash
# PID 1 of the sandbox. It starts the network, the control plane and the nodes, which all die when it exits.
set -euo pipefail

rig=$(cd "$(dirname "$0")" && pwd)
cd "$FOLDER"

# The test needs this process's ID as seen from outside the PID namespace. Read it from the machine's /proc before the
# sandbox's own is mounted over that.
read -r outer_pid _ </proc/self/stat
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
ip link set lo up
# There is no kube-proxy. The API server listens directly on the address of the kubernetes Service, and with
# --enable-aggregator-routing it calls a webhook at the address of one of its pods.
ip address add 10.96.0.1/32 dev lo
ip link add fabric type bridge
ip address add 10.200.0.1/24 dev fabric
ip link set fabric up

etcd --data-dir etcd >"$LOGS/etcd.log" 2>&1 &
kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
  --bind-address=10.96.0.1 --advertise-address=10.96.0.1 --secure-port=443 --endpoint-reconciler-type=none \
  --service-cluster-ip-range=10.96.0.0/16 --cert-dir=certs --token-auth-file=tokens.csv \
  --authorization-mode=Node,RBAC --allow-privileged --enable-admission-plugins=NodeRestriction \
  --service-account-issuer=https://kubernetes.default.svc \
  --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key \
  --enable-aggregator-routing --kubelet-preferred-address-types=InternalIP >"$LOGS/kube-apiserver.log" 2>&1 &
api_server=$!
until kubectl --kubeconfig admin.kubeconfig get --raw /readyz >/dev/null 2>&1; do
  kill -0 "$api_server"
  sleep 0.5
done

kube-controller-manager --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 \
  --root-ca-file=certs/apiserver.crt --service-account-private-key-file=accounts.key \
  --flex-volume-plugin-dir=flex --node-monitor-period=1s --node-monitor-grace-period=15s \
  >"$LOGS/kube-controller-manager.log" 2>&1 &
kube-scheduler --kubeconfig=admin.kubeconfig --leader-elect=false --secure-port=0 >"$LOGS/kube-scheduler.log" 2>&1 &

for number in $(seq "$NODES"); do
  node=node-$number
  ip netns add "$node"
  ip link add "$node" master fabric up type veth peer name eth0 netns "$node"
  ip route add "10.244.$number.0/24" via "10.200.0.1$number"
  mkdir -p "$LOGS/$node"
  nsenter --net="/run/netns/$node" unshare --mount --uts --ipc --pid --fork --mount-proc "$rig/node.sh" "$number" \
    >"$LOGS/$node/node.log" 2>&1 &
done

echo "/proc/$outer_pid/ns/net"
read -r _ || true
