#!/bin/sh
# Usage: unshare --mount sh peer-root.sh ROOT [SOURCE TARGET]... -- COMMAND...
# Binds each SOURCE at ROOT/TARGET and becomes COMMAND inside ROOT. The mounts end with the caller's mount namespace.
set -eu
root=$1
shift
while [ "$1" != -- ]; do
  mount --no-mtab --rbind "$1" "$root$2"
  shift 2
done
shift
exec chroot "$root" "$@"
