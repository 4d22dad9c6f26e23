apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: computedomains.resource.nvidia.com
  # Deleting a CRD deletes all of its objects, so no GitOps tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names:
    kind: ComputeDomain
    listKind: ComputeDomainList
    plural: computedomains
    singular: computedomain
    shortNames: [cdomain]
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - { name: Status, type: string, jsonPath: .status.status }
        - { name: Ready, type: integer, jsonPath: .status.readyNodes }
        - { name: Expected, type: integer, jsonPath: .status.expectedNodes }
        - { name: Cliques, type: integer, jsonPath: .status.cliques }
        - { name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
        - { name: Warm, type: integer, priority: 1, jsonPath: .status.warmNodes }
        - { name: Pending, type: integer, priority: 1, jsonPath: .status.pendingPods }
        - { name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message' }
      schema:
        openAPIV3Schema:
          type: object
          description: A set of nodes whose GPUs may share memory over NVLink. A node joins when a pod that claims the domain's channel lands on it.
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            # Add no field here: NVIDIA's controller would drop it, break the immutability rule, and never
            # manage to remove its finalizer after a rollback. Unknown fields are kept, here and in the status,
            # because a newer NVIDIA release may have stored them, and pruning would lose them for good.
            spec:
              type: object
              description: What the domain's user asks for. It cannot be changed. With a field that is not listed here, or without channel, the domain is reported as unsupported and left alone.
              x-kubernetes-preserve-unknown-fields: true
              x-kubernetes-validations:
                - rule: self == oldSelf
                  message: the spec of a ComputeDomain cannot be changed; delete the domain and create it again
              properties:
                numNodes:
                  type: integer
                  minimum: 0
                  default: 0
                  description: How many nodes must have joined before the domain is Ready. With 0, an empty domain is Ready. It never holds a workload back.
                channel:
                  type: object
                  description: The IMEX channel that workload pods claim.
                  required: [resourceClaimTemplate]
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    resourceClaimTemplate:
                      type: object
                      description: The ResourceClaimTemplate that the controller creates for workload pods.
                      required: [name]
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        name:
                          type: string
                          description: Its name, in the domain's namespace. No other template may have it.
                    allocationMode:
                      type: string
                      enum: [Single, All]
                      default: Single
                      description: Whether a claim gets one IMEX channel or all of them.
            status:
              type: object
              description: The state of the domain, written by the controller.
              required: [status]
              x-kubernetes-preserve-unknown-fields: true
              properties:
                status:
                  type: string
                  enum: [Ready, NotReady]
                  default: NotReady
                  description: Ready when at least numNodes nodes, and every node with an allocated claim, have joined and none is NotReady or blocked from joining. Warm nodes are not counted, here or below.
                observedGeneration:
                  type: integer
                  format: int64
                  description: The metadata.generation that this status describes.
                readyNodes:
                  type: integer
                  description: How many nodes are Ready.
                joinedNodes:
                  type: integer
                  description: How many nodes have joined, Ready or not. Exact even when the node list is truncated.
                expectedNodes:
                  type: integer
                  description: numNodes, or the number of nodes that have joined, are on their way or have an allocated claim if that is more.
                cliques:
                  type: integer
                  description: How many NVLink partitions the nodes are in.
                warmNodes:
                  type: integer
                  description: How many nodes keep the domain's IMEX running although no pod uses it.
                pendingPods:
                  type: integer
                  description: How many claims of the domain's channel are not allocated, as those of pods that wait to be placed. They never make the domain NotReady.
                restarts:
                  type: array
                  description: The last 10 restarts of IMEX under a job, oldest first. Each ended the memory exports of its node.
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    description: One restart.
                    required: [time, node, cause]
                    properties:
                      time:
                        type: string
                        format: date-time
                        description: When it happened.
                      node:
                        type: string
                        description: The name of the Node.
                      cause:
                        type: string
                        description: What ended IMEX, in words.
                nodes:
                  type: array
                  description: The nodes that have joined, sorted by name, without the warm ones. Past 1 MiB it keeps only nodes without a clique and nodes that are not ready.
                  # One writer. As a map-list, its field ownership would double the size of the object.
                  x-kubernetes-list-type: atomic
                  items:
                    type: object
                    description: One node of the domain.
                    required: [name, ipAddress, cliqueID]
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      name:
                        type: string
                        description: The name of the Node.
                      ipAddress:
                        type: string
                        description: The address of its daemon pod.
                      cliqueID:
                        type: string
                        description: Its NVLink partition; empty on a node without a fabric.
                      index:
                        type: integer
                        description: Its slot in the clique, which is its IMEX node ID; -1 on a node without a fabric.
                      status:
                        type: string
                        enum: [Ready, NotReady]
                        default: NotReady
                        description: Ready when its IMEX is ready and its daemon pod is Ready and not terminating.
                conditions:
                  type: array
                  description: Ready is always present. PeerLinksDegraded, IMEXErrorsLogged, DaemonSetOutdated, NodeListTruncated and DeletionWaiting appear only while they apply. Others may add their own.
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    description: One aspect of the domain's state.
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type:
                        type: string
                        maxLength: 316
                        description: The name of the condition.
                      status:
                        type: string
                        enum: ["True", "False", Unknown]
                        description: Whether it holds.
                      reason:
                        type: string
                        maxLength: 1024
                        description: A stable CamelCase word for the cause.
                      message:
                        type: string
                        maxLength: 32768
                        description: The cause in words, naming the first few nodes concerned.
                      lastTransitionTime:
                        type: string
                        format: date-time
                        description: When the condition's status last changed.
                      observedGeneration:
                        type: integer
                        format: int64
                        description: The metadata.generation that the condition describes.
