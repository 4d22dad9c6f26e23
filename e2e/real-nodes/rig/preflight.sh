#!/usr/bin/env bash
# Exits 0 where real nodes can run. Otherwise prints why not, in one line, and exits 1.
cannot() {
  echo "$*"
  exit 1
}

[ "$(uname -s)" = Linux ] || cannot "they need Linux"
[ "$(id -u)" = 0 ] || cannot "they need root"
[ -z "${KUBEBUILDER_ASSETS:-}" ] || cannot "they need the pinned kubelet, which is not installed while KUBEBUILDER_ASSETS is set"
[[ $(basename "${TOOLS_DIR:-env}") != kubernetes-1.3[23]-* ]] || cannot "they need Kubernetes 1.34, where DRA is on by default"
grep -qx 'ID=debian' /etc/os-release || cannot "they need Debian, whose apt fetches containerd"
unshare --net --mount --pid --uts --ipc --cgroup --fork --mount-proc true 2>/dev/null ||
  cannot "this machine does not allow new namespaces"
# In cgroup v2, a cgroup that holds processes cannot delegate controllers, so the nodes could not nest under the
# caller's cgroup.
[ -w /sys/fs/cgroup/memory/cgroup.procs ] || cannot "they need writable cgroup v1 hierarchies"
grep -qw overlay /proc/filesystems || cannot "they need overlayfs"
