#!/usr/bin/env bash
# Installs the pinned programs into a folder.
# Usage: tools.sh [FOLDER [KUBERNETES [HELM]]]
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "hack/tools.sh: $*" >&2
  exit 1
}

case "${2:-1.34}" in
  1.32) kubernetes=1.32.3 ;;
  1.33) kubernetes=1.33.4 ;;
  1.34) kubernetes=1.34.3 ;;
  *) fail "KUBERNETES must be 1.32, 1.33 or 1.34, not $2" ;;
esac
case "${3:-4}" in
  3) helm=3.19.0 ;;
  4) helm=4.2.0 ;;
  *) fail "HELM must be 3 or 4, not $3" ;;
esac

packages=(nodejs=24.16.0 "kubernetes-client=$kubernetes" "kubernetes-helm=$helm" shellcheck=0.11.0)
[ -n "${KUBEBUILDER_ASSETS:-}" ] || packages+=(etcd=3.4.16 "kubernetes-server=$kubernetes")
# For the stand-in IMEX.
[ -x /usr/bin/perl ] || packages+=(perl=5.44.0)

exec hack/conda-env.sh "${1:-.tools/env}" "${packages[@]}"
