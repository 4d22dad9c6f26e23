#!/usr/bin/env bash
# Builds the product's image from the Dockerfile, and a small one, without a registry.
# Usage: IMAGES='NAME...' images.sh FOLDER   Leaves an archive of each in FOLDER.
set -euo pipefail

folder=$1
image=${IMAGES%% *}
root=$(cd "$(dirname "$0")/../../.." && pwd)
tools=$root/.tools/nodes
mkdir -p "$folder"

# Buildah writes a cache and locks to /var/lib and /run wherever its storage is, so both are covered with a tmpfs. The
# caller has made a mount namespace, which keeps these mounts from the machine.
mount -t tmpfs tmpfs /var/lib
mount -t tmpfs tmpfs /run
export CONTAINERS_STORAGE_CONF=$folder/storage.conf BUILDAH_ISOLATION=chroot
cat >"$CONTAINERS_STORAGE_CONF" <<CONF
[storage]
driver = "overlay"
graphroot = "$folder/graph"
runroot = "$folder/run"
CONF
export HOME=$folder
install -D -m 644 "$tools/env/etc/containers/policy.json" "$HOME/.config/containers/policy.json"
export CONTAINERS_CONF=$folder/containers.conf
cat >"$CONTAINERS_CONF" <<CONF
[engine]
helper_binaries_dir = ["$tools/debian/usr/lib/podman"]
[network]
network_config_dir = "$folder/networks"
CONF

# In place of the published base: a minimal Debian, and Node with the libraries that it was installed with.
base=$(buildah from scratch)
files=$(buildah mount "$base")
cp -a "$tools/base/." "$files"
rm -rf "$files"/usr/share/{doc,info,locale,man}
mkdir -p "$files"/usr/local/{bin,lib}
cp "$root/.tools/env/bin/node" "$files/usr/local/bin"
ldd "$root/.tools/env/bin/node" | awk '$3 ~ /\/\.tools\/env\// { print $3 }' | xargs cp -t "$files/usr/local/lib"
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$base"
buildah commit --quiet --rm "$base" localhost/base:test

IMAGE=$image BASE_IMAGE=localhost/base:test BUILDER=buildah "$root/hack/image.sh"
buildah push --quiet "$image" "docker-archive:$folder/product.tar:$image"

# The sandbox of every pod, and the example workload.
busybox=$(buildah from scratch)
files=$(buildah mount "$busybox")
install -D "$tools/debian/usr/bin/busybox" "$files/bin/busybox"
for applet in sh ls sleep; do ln -s busybox "$files/bin/$applet"; done
buildah config --cmd '/bin/sleep inf' "$busybox"
buildah commit --quiet --rm "$busybox" "docker-archive:$folder/busybox.tar:busybox:stable"
