#!/usr/bin/env bash
# Installs what real nodes need into .tools/nodes. Does nothing when it is already there.
set -euo pipefail

hack=$(cd "$(dirname "$0")" && pwd)
tools=$(dirname "$hack")/.tools/nodes
mkdir -p "$tools/bin"

"$hack/conda-env.sh" "$tools/env" runc=1.4.1 cni-plugins=1.3.0 buildah=1.43.0
# These come from Debian 13, because conda-forge has no containerd and Debian 12's silently ignores CDI. Buildah needs
# netavark even for a build without a network.
"$hack/unpack-debian.sh" "$tools/debian" containerd iproute2 busybox-static netavark
# The root file system of the image that stands in for the published base.
"$hack/unpack-debian.sh" "$tools/base" base-files bash dash coreutils findutils perl-base libstdc++6

for program in containerd containerd-shim-runc-v2 ctr; do
  ln -sf "../debian/usr/bin/$program" "$tools/bin/"
done
for program in runc buildah; do
  ln -sf "../env/bin/$program" "$tools/bin/"
done
# Unlike the Go programs, ip needs libraries that this machine may lack.
cat >"$tools/bin/ip" <<'SCRIPT'
#!/usr/bin/env bash
debian=$(dirname "$0")/../debian
libraries=$debian/usr/lib/$(uname -m)-linux-gnu
exec "$libraries"/ld-linux-*.so.? --library-path "$libraries" "$debian/usr/bin/ip" "$@"
SCRIPT
chmod +x "$tools/bin/ip"
