#!/usr/bin/env bash
# Builds the image from the bundles in dist.
#   IMAGE       its name (compute-domains:<version>)
#   PLATFORMS   such as linux/amd64,linux/arm64 (this machine's)
#   BASE_IMAGE  the base (the Dockerfile's)
#   CODE_CACHE  true starts the daemon faster, but runs Node of each platform (true, or false with PLATFORMS)
#   BUILDER     docker, podman or buildah (the first that works)
set -euo pipefail
cd "$(dirname "$0")/.."

fail() {
  echo "hack/image.sh: $*" >&2
  exit 1
}

find_builder() {
  # A docker client is often installed where no engine runs.
  if docker info >/dev/null 2>&1; then echo docker; else command -v podman || command -v buildah; fi
}

image=${IMAGE:-compute-domains:$(node -p 'require("./package.json").version')}
builder=${BUILDER:-$(find_builder)} || fail "building the image needs a running Docker engine, podman or buildah"
command -v "$builder" >/dev/null || fail "BUILDER: $builder is not on PATH"

options=(--tag "$image")
if [[ ${PLATFORMS:-} == *,* && $(basename "$builder") != docker ]]; then
  # Podman and Buildah add to an existing manifest list of the same name, so remove it first to drop the last build's
  # images.
  "$builder" manifest rm "$image" >/dev/null 2>&1 || true
  options=(--manifest "$image")
fi
if [ -n "${PLATFORMS:-}" ]; then
  options+=(--platform "$PLATFORMS")
  CODE_CACHE=${CODE_CACHE:-false}
fi
case ${CODE_CACHE:=true} in
  true) ;;
  false) echo "The daemon gets no code cache, and starts more slowly. Set CODE_CACHE=true if this machine can run every platform." >&2 ;;
  *) fail "CODE_CACHE: $CODE_CACHE is neither true nor false" ;;
esac
options+=(--build-arg "CODE_CACHE=$CODE_CACHE")
if [ -n "${BASE_IMAGE:-}" ]; then options+=(--build-arg "BASE_IMAGE=$BASE_IMAGE"); fi

"$builder" build "${options[@]}" .
echo "Built $image"
