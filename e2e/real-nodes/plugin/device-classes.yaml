# What NVIDIA's chart would install for its plugin.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: compute-domain-daemon.nvidia.com
spec:
  selectors:
    - cel:
        expression: device.attributes['compute-domain.nvidia.com'].type == 'daemon'
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: compute-domain-default-channel.nvidia.com
spec:
  selectors:
    - cel:
        expression: device.attributes['compute-domain.nvidia.com'].type == 'channel'
