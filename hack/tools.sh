#!/usr/bin/env bash
# Installs the pinned programs into .tools/env. Does nothing when they are already there.
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
micromamba_version=2.3.3-0
packages=(nodejs=24.16.0 kubernetes-client=1.34.3 kubernetes-helm=4.2.0)
if [ -z "${KUBEBUILDER_ASSETS:-}" ]; then
  packages+=(etcd=3.4.16 kubernetes-server=1.34.3)
fi

fail() {
  echo "hack/tools.sh: $*" >&2
  exit 1
}

fetch_micromamba() {
  local platform url
  case "$(uname -s)-$(uname -m)" in
    Linux-x86_64) platform=linux-64 ;;
    Linux-aarch64) platform=linux-aarch64 ;;
    *) return 1 ;;
  esac
  url=https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_version/micromamba-$platform
  { curl -fsSL --connect-timeout 20 -o "$tools/micromamba.part" "$url" ||
    wget -q -T 20 -t 1 -O "$tools/micromamba.part" "$url"; } 2>/dev/null || return 1
  chmod +x "$tools/micromamba.part"
  mv "$tools/micromamba.part" "$tools/micromamba"
}

if [ "$(cat "$tools/installed" 2>/dev/null)" = "$tools ${packages[*]}" ]; then
  exit 0
fi
mkdir -p "$tools"

installer=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$installer" ]; then
  [ -x "$tools/micromamba" ] || fetch_micromamba ||
    fail "could not download micromamba. Install micromamba, mamba or conda (https://mamba.readthedocs.io), then run this again."
  installer=$tools/micromamba
  export MAMBA_ROOT_PREFIX=$tools/mamba
fi

echo "Installing ${packages[*]} into .tools/env" >&2
rm -rf "$tools/env" "$tools/installed"
"$installer" create --quiet --yes --prefix "$tools/env" --override-channels --channel conda-forge "${packages[@]}" >&2 ||
  fail "$installer could not install ${packages[*]} from conda-forge. Check the network, then run this again."
echo "$tools ${packages[*]}" >"$tools/installed"
