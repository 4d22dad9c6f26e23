# Eight pods in the domain of domain.yaml. A node has one channel to give, so each lands on a node of its own.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: training
spec:
  replicas: 8
  # An old pod must give up its node's channel before a new one can have it.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      app: training
  template:
    metadata:
      labels:
        app: training
    spec:
      resourceClaims:
        - name: channel
          resourceClaimTemplateName: training-channel
      containers:
        # A real job has its own image and command here, and asks for GPUs beside the channel.
        - name: worker
          image: busybox:stable
          command: [sh, -c, "trap exit TERM; ls /dev/nvidia-caps-imex-channels; sleep inf & wait"]
          resources:
            claims:
              - name: channel
