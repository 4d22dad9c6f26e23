#!/usr/bin/env bash
# Installs conda-forge packages into a folder, without root. Does nothing when they are already there.
# Usage: conda-env.sh FOLDER PACKAGE...
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
micromamba_version=2.3.3-0
folder=$(realpath -m "$1")
shift

fail() {
  echo "hack/conda-env.sh: $*" >&2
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

if [ "$(cat "$folder.installed" 2>/dev/null)" = "$folder $*" ]; then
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

echo "Installing $* from conda-forge" >&2
rm -rf "$folder" "$folder.installed"
"$installer" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2 ||
  fail "$installer could not install $* from conda-forge. Check the network, then run this again."
echo "$folder $*" >"$folder.installed"
