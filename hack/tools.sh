#!/usr/bin/env bash
# Installs the pinned programs into .tools/env.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(nodejs=24.16.0 kubernetes-client=1.34.3 kubernetes-helm=4.2.0 shellcheck=0.11.0)
[ -n "${KUBEBUILDER_ASSETS:-}" ] || packages+=(etcd=3.4.16 kubernetes-server=1.34.3)
# For the stand-in IMEX.
[ -x /usr/bin/perl ] || packages+=(perl=5.44.0)

exec hack/conda-env.sh .tools/env "${packages[@]}"
