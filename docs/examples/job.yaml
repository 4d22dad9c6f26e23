apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completions: 8
  parallelism: 8
  completionMode: Indexed
  template:
    metadata:
      labels:
        compute-domains/group: nvlink
      annotations:
        compute-domains/same-rack: required
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: registry.example.com/train:1.0
          resources:
            limits:
              nvidia.com/gpu: 4
