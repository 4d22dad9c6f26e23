#!/usr/bin/env bash
# Builds the product's image from the Dockerfile, and a small one, without a registry.
# Usage: IMAGES='NAME...' images.sh FOLDER   Leaves an archive of each in FOLDER.
# If NVIDIA_PLUGIN_DIR is not empty, it also packs NVIDIA's programs from there into an image called NVIDIA_IMAGE.
# If RELEASED_DIR is not empty, it builds RELEASED_IMAGE from that checkout of the last release.
set -euo pipefail

target=$1
folder=$target/work
image=${IMAGES%% *}
root=$(cd "$(dirname "$0")/../../.." && pwd)
tools=$root/.tools/nodes
mkdir -p "$folder"

# Every test file and every suite of the benchmark starts a cluster, so the archives are kept until an input changes.
archives=$root/.build/nodes-images
inputs=$(
  echo "$image $NVIDIA_IMAGE $RELEASED_DIR"
  cd "$root"
  sha256sum Dockerfile LICENSE hack/{image,node-tools}.sh "$0" dist/compute-domain-{controller,daemon}
  find -L "$(command -v node)" ${NVIDIA_PLUGIN_DIR:+"$NVIDIA_PLUGIN_DIR"} -type f -printf '%p %T@\n'
)
exec {lock}>"$archives.lock"
flock "$lock"
if [ "$inputs" = "$(cat "$archives/inputs" 2>/dev/null)" ]; then exec cp "$archives"/*.tar "$target"; fi
rm -rf "$archives"
mkdir "$archives"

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
[containers]
# Buildah would raise these for a RUN step, which takes CAP_SYS_RESOURCE.
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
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
ldd "$node" | awk '$3 ~ /\/\.tools\// { print $3 }' | xargs -r cp -t "$files/usr/local/lib"
buildah commit --quiet --rm "$base" localhost/base:test

IMAGE=$image BASE_IMAGE=localhost/base:test BUILDER=buildah "$root/hack/image.sh"
buildah push --quiet "$image" "docker-archive:$archives/product.tar:$image"

if [ -n "$RELEASED_DIR" ]; then
  IMAGE=$RELEASED_IMAGE BASE_IMAGE=localhost/base:test BUILDER=buildah "$RELEASED_DIR/hack/image.sh"
  buildah push --quiet "$RELEASED_IMAGE" "docker-archive:$archives/released.tar:$RELEASED_IMAGE"
fi

# The sandbox of every pod, and the example workload.
busybox=$(buildah from scratch)
files=$(buildah mount "$busybox")
install -D "$tools/debian/usr/bin/busybox" "$files/bin/busybox"
for applet in sh ls sleep; do ln -s busybox "$files/bin/$applet"; done
buildah config --cmd '/bin/sleep inf' "$busybox"
buildah commit --quiet --rm "$busybox" "docker-archive:$archives/busybox.tar:busybox:stable"

if [ -n "$NVIDIA_PLUGIN_DIR" ]; then
  nvidia=$(buildah from localhost/debian:test)
  files=$(buildah mount "$nvidia")
  install -t "$files/usr/bin" "$NVIDIA_PLUGIN_DIR"/{compute-domain-{controller,daemon,kubelet-plugin},kubelet-plugin-prestart.sh}
  cp -rL "$NVIDIA_PLUGIN_DIR/templates" "$files/templates"
  # The plugin copies this hook to the node, where it would refresh a container's library cache. Nothing here needs that.
  printf '#!/bin/sh\n' | install /dev/stdin "$files/usr/bin/nvidia-cdi-hook"
  buildah commit --quiet --rm "$nvidia" "docker-archive:$archives/nvidia.tar:$NVIDIA_IMAGE"
fi

echo "$inputs" >"$archives/inputs"
cp "$archives"/*.tar "$target"
