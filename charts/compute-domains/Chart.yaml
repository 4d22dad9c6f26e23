apiVersion: v2
name: compute-domains
description: The ComputeDomain controller and IMEX daemon for multi-node NVLink, beside NVIDIA's DRA kubelet plugin
type: application
# `npm version` copies both from package.json.
version: 0.2.0
appVersion: 0.2.0
# 1.32 is the first release with resource.k8s.io/v1beta1, and the first to bind the node name into every pod's token.
kubeVersion: ">=1.32.0-0"
keywords: [nvlink, imex, dra, gpu]
