apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: training
spec:
  # The domain is Ready once this many nodes have joined. Workload pods wait only for their own node.
  numNodes: 8
  channel:
    # The controller creates this template; workload pods name it in their resourceClaims.
    resourceClaimTemplate:
      name: training-channel
