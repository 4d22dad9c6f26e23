# Two workers of 4 GPUs. The launcher only runs mpirun, so it has no label and takes no node's channel.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: bandwidth
spec:
  slotsPerWorker: 4
  launcherCreationPolicy: WaitForWorkersReady
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: registry.example.com/nvbandwidth:1.0
              command: [mpirun, -np, "8", nvbandwidth, -t, multinode_device_to_device_memcpy_read_ce]
    Worker:
      replicas: 2
      template:
        metadata:
          labels:
            compute-domains/group: nvlink
          annotations:
            compute-domains/same-rack: required
        spec:
          containers:
            - name: worker
              image: registry.example.com/nvbandwidth:1.0
              command: [/usr/sbin/sshd, -De]
              resources:
                limits:
                  nvidia.com/gpu: 4
