#!/usr/bin/env bash
# PID 1 of one node: containerd, the kubelet and, unless NVIDIA's own runs as a pod, the stand-in for its plugin.
set -euo pipefail

number=$1
node=node-$number
home=$FOLDER/$node

if [ -z "${IN_CGROUPS:-}" ]; then
  # Nest under the caller's cgroups, so that its limits hold, then start again with those as the root.
  while IFS=: read -r _ controllers path; do
    [ -n "$controllers" ] || continue
    cgroup=/sys/fs/cgroup/${controllers#name=}$path
    for part in "$CGROUP" "$node"; do
      mkdir -p "$cgroup/$part"
      if [ "$controllers" = cpuset ]; then
        for file in cpuset.cpus cpuset.mems; do cat "$cgroup/$file" >"$cgroup/$part/$file"; done
      fi
      cgroup=$cgroup/$part
      # On a busy machine a cgroup gets the processor time of one process, and a node has many.
      if [ -e "$cgroup/cpu.shares" ]; then echo $((4096 * NODES)) >"$cgroup/cpu.shares"; fi
    done
    echo $$ >"$cgroup/cgroup.procs"
  done </proc/self/cgroup
  IN_CGROUPS=1 exec unshare --cgroup "$0" "$@"
fi

mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /sys/fs/cgroup
while IFS=: read -r _ controllers _; do
  [ -n "$controllers" ] || continue
  mountpoint=/sys/fs/cgroup/${controllers#name=}
  mkdir "$mountpoint"
  mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$mountpoint"
done </proc/self/cgroup

mkdir -p "$home"/{lib,sysctl} "$LOGS/$node/var"
mount -t tmpfs tmpfs /run
mount --bind "$home/lib" /var/lib
mount --bind "$LOGS/$node/var" /var/log

# Under /proc/sys only net is private to this node, so the rest is made read-only. The kubelet insists on certain values
# there, so plain files with those values are mounted over the real ones.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$home/sysctl/$(basename "${setting%=*}")
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
# The kubelet needs shared mounts. unshare has already detached them from the machine's, so only this node's pods see
# them.
mount --make-rshared /

hostname "$node"
ip link set lo up
ip address add "10.200.0.1$number/24" dev eth0
ip link set eth0 up
ip route add default via 10.200.0.1
for peer in $(seq "$NODES"); do
  if [ "$peer" != "$number" ]; then ip route add "10.244.$peer.0/24" via "10.200.0.1$peer"; fi
done
echo 1 >/proc/sys/net/ipv4/ip_forward

containerd --config "$home/containerd.toml" >"$LOGS/$node/containerd.log" 2>&1 &
containerd=$!
until ctr version >/dev/null 2>&1; do
  kill -0 "$containerd"
  sleep 0.2
done
for archive in "$FOLDER"/images/*.tar; do ctr --namespace k8s.io images import "$archive"; done
read -ra images <<<"$IMAGES"
for image in "${images[@]:1}"; do ctr --namespace k8s.io images tag "${images[0]}" "$image"; done

kubelet --config "$home/kubelet.json" --kubeconfig "$FOLDER/$node.kubeconfig" --node-ip "10.200.0.1$number" \
  --node-labels "nvidia.com/gpu.present=true,nvidia.com/gpu.clique=$CLIQUE_ID" >"$LOGS/$node/kubelet.log" 2>&1 &
if [ -z "$NVIDIA_PLUGIN_DIR" ]; then
  NODE_EXTRA_CA_CERTS=$FOLDER/certs/apiserver.crt node "$(dirname "$0")/../plugin/main.ts" "$home/plugin.json" \
    >"$LOGS/$node/plugin.log" 2>&1 &
fi
wait
