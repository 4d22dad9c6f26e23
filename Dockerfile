# Any glibc image with Node 20 or newer and GNU env: NVIDIA's plugin injects IMEX, which is linked against glibc.
ARG BASE_IMAGE=node:24-bookworm-slim
FROM ${BASE_IMAGE}

LABEL org.opencontainers.image.title="compute-domains" \
      org.opencontainers.image.description="The ComputeDomain controller and IMEX daemon" \
      org.opencontainers.image.licenses="Apache-2.0"

# `make build` writes the bundles. They are the same on every architecture and no step runs a program,
# so one machine builds for amd64 and arm64 without emulation.
COPY dist/compute-domain-controller dist/compute-domain-daemon /usr/local/bin/
COPY LICENSE /usr/share/doc/compute-domains/

# Keeps NVIDIA's container runtime from adding GPUs.
ENV NVIDIA_VISIBLE_DEVICES=void
# The daemon writes /etc/hosts, and NVIDIA's DaemonSet names no user. The chart runs the controller as another.
USER 0:0
ENTRYPOINT []
CMD ["compute-domain-controller"]
