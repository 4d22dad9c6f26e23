apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: training
spec:
  # With 0 the domain expects the nodes that its pods are placed on, and is Ready while it has none. Above 0 it is
  # NotReady until that many have joined, which fails `helm upgrade --wait` and Flux while there is no workload.
  numNodes: 0
  channel:
    # The controller creates this template; workload pods name it in their resourceClaims.
    resourceClaimTemplate:
      name: training-channel
