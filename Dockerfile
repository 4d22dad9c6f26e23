# `minimal` is the stage below. Any other glibc image with Node 20 or newer and GNU coreutils will do too: NVIDIA's plugin
# injects IMEX, which is linked against glibc.
ARG BASE_IMAGE=minimal
ARG NODE_IMAGE=node:24-bookworm-slim
# NVIDIA's own image has this base, so it has the libraries that IMEX needs. `debug` adds BusyBox, for `kubectl exec`.
ARG LIBC_IMAGE=gcr.io/distroless/cc-debian13:debug
# Writing the code cache is the only step that runs a program. Without it, one machine builds for amd64 and arm64 without
# emulation, because the bundles are the same on every architecture.
ARG CODE_CACHE=true

FROM ${NODE_IMAGE} AS node

# Node without npm, Yarn, its headers or Debian's tools. The executables start with `env -S`, which BusyBox lacks.
FROM ${LIBC_IMAGE} AS minimal
COPY --from=node /usr/local/bin/node /usr/local/bin/
COPY --from=node /usr/local/LICENSE /usr/share/doc/node/
COPY --from=node /usr/bin/env /usr/bin/
COPY --from=node /usr/share/doc/coreutils/copyright /usr/share/doc/coreutils/

FROM ${BASE_IMAGE} AS code-cache-false
# `make build` writes the bundles.
COPY dist/compute-domain-controller dist/compute-domain-daemon /usr/local/bin/
COPY LICENSE /usr/share/doc/compute-domains/
# The daemon writes /etc/hosts, and NVIDIA's DaemonSet names no user. The chart runs the controller as another.
USER 0:0

FROM code-cache-false AS code-cache-true
RUN ["/usr/local/bin/compute-domain-daemon", "--write-code-cache"]

FROM code-cache-${CODE_CACHE}
LABEL org.opencontainers.image.title="compute-domains" \
      org.opencontainers.image.description="The ComputeDomain controller and IMEX daemon" \
      org.opencontainers.image.licenses="Apache-2.0"
# Keeps NVIDIA's container runtime from adding GPUs.
ENV NVIDIA_VISIBLE_DEVICES=void
ENTRYPOINT []
CMD ["compute-domain-controller"]
