# Three replicas of 4 nodes. Each replica gets a domain of its own, within one rack.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: serve
spec:
  replicas: 3
  leaderWorkerTemplate:
    size: 4
    # The leader has this template too. If you give it a leaderTemplate, label that as well.
    workerTemplate:
      metadata:
        labels:
          compute-domains/group: nvlink
        annotations:
          compute-domains/same-rack: required
      spec:
        containers:
          - name: server
            image: registry.example.com/serve:1.0
            resources:
              limits:
                nvidia.com/gpu: 4
