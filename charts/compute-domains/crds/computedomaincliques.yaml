apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: computedomaincliques.resource.nvidia.com
  # Deleting a CRD deletes all of its objects, so no GitOps tool may prune it.
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: resource.nvidia.com
  scope: Namespaced
  names:
    kind: ComputeDomainClique
    listKind: ComputeDomainCliqueList
    plural: computedomaincliques
    singular: computedomainclique
    shortNames: [cdclique]
  versions:
    - name: v1beta1
      served: true
      storage: true
      additionalPrinterColumns:
        - { name: Domain, type: string, jsonPath: '.metadata.annotations.resource\.nvidia\.com/computeDomainName' }
        - { name: Clique, type: string, jsonPath: '.metadata.labels.resource\.nvidia\.com/computeDomain\.cliqueID' }
        - { name: Members, type: string, jsonPath: '.metadata.annotations.resource\.nvidia\.com/members' }
        - { name: Age, type: date, jsonPath: .metadata.creationTimestamp }
      schema:
        openAPIV3Schema:
          type: object
          description: The daemons of one ComputeDomain within one NVLink partition, usually a rack. The daemons create and maintain it.
          properties:
            apiVersion: { type: string }
            kind: { type: string }
            metadata: { type: object }
            daemons:
              type: array
              description: One entry for each node, written by that node's daemon.
              x-kubernetes-list-type: map
              x-kubernetes-list-map-keys: [nodeName]
              items:
                type: object
                description: One daemon of the clique.
                required: [nodeName, ipAddress, cliqueID]
                properties:
                  nodeName:
                    type: string
                    description: The name of the Node.
                  ipAddress:
                    type: string
                    description: The address of the daemon pod, where peers reach its IMEX.
                  cliqueID:
                    type: string
                    description: The NVLink partition.
                  index:
                    type: integer
                    description: The daemon's slot, unique in the clique. It fixes the DNS name and the IMEX node ID.
                  status:
                    type: string
                    enum: [Ready, NotReady]
                    default: NotReady
                    description: Ready when IMEX runs under this index and answers READY.
                  joinedAt:
                    type: string
                    maxLength: 64
                    description: When the daemon claimed this entry, by its node's clock. A late write for an earlier entry of the node fails on it.
                  reason:
                    type: string
                    maxLength: 64
                    description: Why the daemon is NotReady, as a stable CamelCase word.
                  message:
                    type: string
                    maxLength: 256
                    description: The evidence for the reason, such as the last error line of IMEX.
                  peerReason:
                    type: string
                    maxLength: 64
                    description: What the last peer link check found amiss; absent when it found nothing. It never affects the status.
                  peerMessage:
                    type: string
                    maxLength: 256
                    description: The peers that peerReason concerns, with the cause that IMEX states.
                  peerDetails:
                    type: object
                    description: What peerMessage says, as fields for programs.
                    required: [count, peers]
                    properties:
                      driverVersion:
                        type: string
                        maxLength: 64
                        description: This node's driver version, if the versions differ.
                      count:
                        type: integer
                        description: How many peers peerReason concerns.
                      peers:
                        type: array
                        maxItems: 3
                        description: The first three of them, gravest cause first.
                        x-kubernetes-list-type: atomic
                        items:
                          type: object
                          description: One peer.
                          required: [node, cause]
                          properties:
                            node:
                              type: string
                              description: The name of its Node.
                            cause:
                              type: string
                              maxLength: 64
                              description: Why the link is down, which is version, nodeList, authentication, lost or unreachable.
                            driverVersion:
                              type: string
                              maxLength: 64
                              description: Its driver version, if the versions differ and IMEX tells it.
                  advice:
                    type: string
                    maxLength: 256
                    description: The latest error that IMEX logged while it answered READY. It never affects the status.
