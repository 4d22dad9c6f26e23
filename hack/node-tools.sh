#!/usr/bin/env bash
# Installs what real nodes need into .tools/nodes. Does nothing when it is already there.
set -euo pipefail

hack=$(cd "$(dirname "$0")" && pwd)
tools=$(dirname "$hack")/.tools/nodes
packages=(runc=1.4.1 cni-plugins=1.3.0 buildah=1.43.0)
mkdir -p "$tools/bin"

if [ "$(cat "$tools/env.installed" 2>/dev/null)" != "$tools ${packages[*]}" ]; then
  installer=$(command -v micromamba || command -v mamba || command -v conda || true)
  if [ -z "$installer" ]; then
    # hack/tools.sh has fetched this one.
    installer=$tools/../micromamba
    export MAMBA_ROOT_PREFIX=$tools/../mamba
  fi
  echo "Installing ${packages[*]} into .tools/nodes" >&2
  rm -rf "$tools/env" "$tools/env.installed"
  "$installer" create --quiet --yes --prefix "$tools/env" --override-channels --channel conda-forge "${packages[@]}" >&2
  echo "$tools ${packages[*]}" >"$tools/env.installed"
fi

# conda-forge has no containerd, and Debian 12's ignores CDI without a word. Buildah builds nothing without netavark.
"$hack/unpack-debian.sh" "$tools/debian" containerd iproute2 busybox-static netavark
# The root file system of the image that stands in for the published base.
"$hack/unpack-debian.sh" "$tools/base" base-files bash dash coreutils perl-base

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
