# Two Jobs in one domain: 4 nodes generate and 8 train. The coordinator has no label, and so takes no channel.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: tune
spec:
  failurePolicy:
    maxRestarts: 3
  replicatedJobs:
    - name: coordinator
      template:
        spec:
          template:
            spec:
              containers:
                - name: coordinator
                  image: registry.example.com/tune:1.0
                  resources:
                    requests:
                      cpu: 1
    - name: generators
      template:
        spec:
          completions: 4
          parallelism: 4
          backoffLimit: 0
          template:
            metadata:
              labels:
                compute-domains/group: nvlink
              annotations:
                compute-domains/same-rack: required
            spec:
              containers:
                - name: worker
                  image: registry.example.com/tune:1.0
                  resources:
                    limits:
                      nvidia.com/gpu: 4
    - name: trainers
      template:
        spec:
          completions: 8
          parallelism: 8
          backoffLimit: 0
          template:
            metadata:
              labels:
                compute-domains/group: nvlink
              annotations:
                compute-domains/same-rack: required
            spec:
              containers:
                - name: worker
                  image: registry.example.com/tune:1.0
                  resources:
                    limits:
                      nvidia.com/gpu: 4
