#!/usr/bin/env bash
# Installs conda-forge packages that only some tests need. Run hack/tools.sh first: it finds or fetches the installer.
# Usage: conda-env.sh FOLDER PACKAGE...   Does nothing when they are already there.
set -euo pipefail

tools=$(cd "$(dirname "$0")/.." && pwd)/.tools
folder=$(realpath -m "$1")
shift

if [ "$(cat "$folder.installed" 2>/dev/null)" = "$folder $*" ]; then
  exit 0
fi

installer=$(command -v micromamba || command -v mamba || command -v conda || true)
if [ -z "$installer" ]; then
  installer=$tools/micromamba
  export MAMBA_ROOT_PREFIX=$tools/mamba
fi

echo "Installing $* from conda-forge" >&2
rm -rf "$folder" "$folder.installed"
if ! "$installer" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2; then
  echo "hack/conda-env.sh: $installer could not install $*. Check the network, then run this again." >&2
  exit 1
fi
echo "$folder $*" >"$folder.installed"
