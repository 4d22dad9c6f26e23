#!/usr/bin/env bash
# Builds the product's image from the Dockerfile, and a small one, without a registry.
# Usage: IMAGES='NAME...' images.sh FOLDER   Leaves an archive of each in FOLDER.
# If NVIDIA_PLUGIN_DIR is not empty, it also packs NVIDIA's programs from there into an image called NVIDIA_IMAGE.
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

debian=$(buildah from scratch)
files=$(buildah mount "$debian")
cp -a "$tools/base/." "$files"
rm -rf "$files"/usr/share/{doc,info,locale,man}
buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$debian"
buildah commit --quiet --rm "$debian" localhost/debian:test

# In place of the published base: that minimal Debian, and Node with the libraries that it was installed with.
base=$(buildah from localhost/debian:test)
files=$(buildah mount "$base")
mkdir -p "$files"/usr/local/{bin,lib}
node=$(command -v node)
cp "$node" "$files/usr/local/bin"
ldd "$node" | awk '$3 ~ /\/\.tools\// { print $3 }' | xargs cp -t "$files/usr/local/lib"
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

[ -n "$NVIDIA_PLUGIN_DIR" ] || exit 0
nvidia=$(buildah from localhost/debian:test)
files=$(buildah mount "$nvidia")
install -t "$files/usr/bin" "$NVIDIA_PLUGIN_DIR"/{compute-domain-{controller,daemon,kubelet-plugin},kubelet-plugin-prestart.sh}
cp -rL "$NVIDIA_PLUGIN_DIR/templates" "$files/templates"
# The plugin copies this hook to the node, where it would refresh a container's library cache. Nothing here needs that.
printf '#!/bin/sh\n' | install /dev/stdin "$files/usr/bin/nvidia-cdi-hook"
buildah commit --quiet --rm "$nvidia" "docker-archive:$folder/nvidia.tar:$NVIDIA_IMAGE"
