# Eight pods in the domain of docs/examples/domain.yaml, each with a whole node's GPUs.
apiVersion: batch/v1
kind: Job
metadata:
  name: training
spec:
  completionMode: Indexed
  completions: 8
  parallelism: 8
  template:
    spec:
      restartPolicy: Never
      resourceClaims:
        - name: channel
          resourceClaimTemplateName: training-channel
      containers:
        - name: worker
          image: worker:local
          resources:
            limits:
              nvidia.com/gpu: 4
            claims:
              - name: channel
