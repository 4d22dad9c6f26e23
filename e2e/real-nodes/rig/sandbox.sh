#!/usr/bin/env bash
# Runs cluster.sh in network, mount and PID namespaces of its own, with no route out, until standard input closes.
# Then removes the folder and the cgroups, so that even a killed test leaves nothing.
# Usage: sandbox.sh FOLDER LOGS NODES   Prints the path of the network namespace once the API server is up.
set -euo pipefail

export FOLDER=$1 LOGS=$2 NODES=$3
CGROUP=$(basename "$FOLDER")
export CGROUP

clean_up() {
  while IFS=: read -r _ controllers path; do
    cgroup=/sys/fs/cgroup/${controllers#name=}$path/$CGROUP
    if [ -d "$cgroup" ]; then find "$cgroup" -depth -type d -delete; fi
  done </proc/self/cgroup
  rm -rf "$FOLDER"
}
trap clean_up EXIT

unshare --net --mount --pid --fork --kill-child "$(dirname "$0")/cluster.sh" <&0 &
wait $!
