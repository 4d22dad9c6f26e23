# A queue for two racks of 18 nodes, in which Kueue places jobs by rack.
apiVersion: kueue.x-k8s.io/v1beta2
kind: Topology
metadata:
  name: nvlink
spec:
  levels:
    - nodeLabel: nvidia.com/gpu.clique
    - nodeLabel: kubernetes.io/hostname
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: gb200
spec:
  nodeLabels:
    nvidia.com/gpu.present: "true"
  # Without this line Kueue only decides when a job starts, and compute-domains/same-rack decides where.
  topologyName: nvlink
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: gpus
spec:
  namespaceSelector: {}
  resourceGroups:
    # Every resource that the pods ask for must be listed.
    - coveredResources: [cpu, memory, nvidia.com/gpu, nvlink-channel]
      flavors:
        - name: gb200
          resources:
            - { name: cpu, nominalQuota: 5184 }
            - { name: memory, nominalQuota: 32Ti }
            - { name: nvidia.com/gpu, nominalQuota: 144 }
            # One for each node. The name is from deviceClassMappings in Kueue's configuration.
            - { name: nvlink-channel, nominalQuota: 36 }
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: gpus
spec:
  clusterQueue: gpus
