# docs/reference.md and values.schema.json describe every value.

enabled: true
nameOverride: ""
fullnameOverride: ""
commonLabels: {}

image:
  # Required. No image is published: build one with `make image` and push it to your registry.
  repository: ""
  tag: "" # the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

additionalNamespaces: []
featureGates: {}

imex:
  mode: driverManaged
  maxNodesPerClique: 18
  dnsNameFormat: hashed
  configOverrides: {}

domains:
  # A deleted domain waits for the pods that use it.
  protect: true
  # How long a node's IMEX runs on after its pod has gone, and the most that a domain may ask for.
  keepWarm: 0s
  maxKeepWarm: 1h
  # Starts IMEX as soon as a pod's claim is allocated.
  earlyStart: true
  # Makes the kubelet ask again for a pod whose node turned Ready late.
  wakePods: true

# Gives each GPU node the condition NVLinkHealthy.
health:
  interval: 5m # 0 turns all of it off
  selfTestInterval: 1h
  preferHealthyNodes: true
  # Taints unhealthy nodes, so that no new pod lands on them.
  quarantine:
    enabled: false
    after: 1m
    liftAfter: 5m
    maxPercent: 10

# Gives a domain to every job whose pods have the label compute-domains/group.
automaticDomains:
  enabled: true
  # Chooses a rack for each whole job that has compute-domains/same-rack or compute-domains/segment.
  rackPlacement: true
  port: 9443
  certManager:
    enabled: false
    issuerRef: {}

# Keeps each job's nodes, waits and faults for `kubectl computedomain why`. Turning it off deletes the records.
jobRecords:
  enabled: true
  retention: 24h
  maxPerNamespace: 25000

controller:
  replicas: 2
  logVerbosity: 2
  logFormat: text
  httpPort: 8080
  leaderElection:
    enabled: true
    existingLease: ""
    leaseDuration: 15s
    renewDeadline: 10s
    retryPeriod: 2s
  # For an API server that cannot reach pod addresses, and so cannot call the webhook.
  hostNetwork: false
  dnsPolicy: "" # ClusterFirst, or ClusterFirstWithHostNet with hostNetwork
  # A node that is short of memory first evicts the pods that use more than they ask for, whatever their priority.
  resources:
    requests:
      cpu: 50m
      memory: 256Mi
  # The chart creates the class of this name. Any other must exist.
  priorityClassName: compute-domains-non-preempting
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  nodeSelector: {}
  tolerations:
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
      effect: NoSchedule
    - key: CriticalAddonsOnly
      operator: Exists
  affinity: {}
  podAnnotations: {}
  podLabels: {}
  extraEnv: []

daemon:
  logVerbosity: 2
  httpPort: 8081
  # A critical pod that asks for anything preempts a job that has filled its node. The zeros are written out because a
  # request that is left out is filled in from a limit, or from the namespace's LimitRange.
  # There is no limit: a daemon killed for its memory takes IMEX, and with it the node's job, along.
  resources:
    requests:
      cpu: "0"
      memory: "0"
  # The kubelet never evicts a pod of this class, and the kernel kills it last.
  priorityClassName: system-node-critical
  imagePullSecrets: []
  peerCheckInterval: "" # the daemon's own default
  podAnnotations: {}
  podLabels: {}
  extraEnv: []
  securityContext: {}
  # The nodes that keep a daemon between jobs. Left empty, these three select every GPU node, whatever its taints.
  nodeSelector: {}
  affinity: {}
  tolerations: []
  # How many idle nodes an upgrade takes at a time. A busy node waits for its job's end.
  maxUnavailable: 5

admissionPolicy:
  enabled: true

rbac:
  aggregateRoles: true
  operators: []

monitoring:
  labels: {}
  serviceMonitor:
    enabled: false
    interval: 30s
  daemonPodMonitor:
    enabled: false
    interval: 60s
  alerts:
    enabled: false
    notReadyFor: 15m
    labels: {}
  dashboard:
    enabled: false
    namespace: "" # the release's
    annotations: {}
    labels:
      grafana_dashboard: "1"

networkPolicy:
  # Lets only daemons reach IMEX.
  ingress: true
  # Limits egress as well.
  enabled: false
  apiServerPorts: [443, 6443]
  metricsFrom: []
  webhookFrom: []
