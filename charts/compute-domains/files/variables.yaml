# The programs' variables that extraEnv may not set freely. A program that cannot read one of them refuses to start, so
# the chart refuses it first. A test holds this file to the programs' flags.

# For each program, the variables that extraEnv cannot hold, and why.
refused:
  controller:
    AUTOMATIC_DOMAINS: &automatic the chart sets it from automaticDomains
    IMEX_DAEMON_LIFECYCLE: &lifecycle the programs choose the daemons' lifetime themselves. For hosts that run IMEX, set imex.mode
    KUBECONFIG: &kubeconfig the pod has no such file, and uses its service account
    POD_NAME: &downward Kubernetes sets it
    RACK_PLACEMENT: *automatic
    WEBHOOK_ENDPOINT: *automatic
    WEBHOOK_EXTERNAL_SECRET: *automatic
    WEBHOOK_NAME: *automatic
  daemon:
    CLIQUE_ID: &injected NVIDIA's kubelet plugin sets it
    COMPUTE_DOMAIN_NAME: *injected
    COMPUTE_DOMAIN_NAMESPACE: *injected
    COMPUTE_DOMAIN_UUID: *injected
    DNS_NAME_FORMAT: set imex.dnsNameFormat
    FEATURE_GATES: set featureGates
    HEALTH_CHECK_INTERVAL: set health.interval
    HOSTS_FILE: &path IMEX and NVIDIA's kubelet plugin rely on this path
    HTTP_ENDPOINT: set daemon.httpPort
    IMEX_CONFIG_OVERRIDES: set imex.configOverrides
    IMEX_DAEMON_LIFECYCLE: *lifecycle
    IMEX_DIR: *path
    IMEX_STATE_DIR: *path
    KUBECONFIG: *kubeconfig
    LOGGING_FORMAT: set controller.logFormat
    MAX_NODES_PER_IMEX_DOMAIN: set imex.maxNodesPerClique
    NODE_NAME: *downward
    NVIDIA_VISIBLE_DEVICES: the daemon must not be given every GPU
    PEER_CHECK_INTERVAL: set daemon.peerCheckInterval
    POD_IP: *downward
    POD_NAME: *downward
    POD_NAMESPACE: *downward
    POD_UID: *downward
    RESIDENT: &controller the controller sets it
    SELF_TEST_INTERVAL: set health.selfTestInterval
    V: set daemon.logVerbosity
    WORK_DIR: *controller

# The variables that it may hold. A value must match `pattern` and must not match `except`.
checked:
  AUTOMATIC_DOMAINS_LINGER: &duration
    expected: a duration above 0, such as 90s or 24h
    pattern: ^([0-9]{1,6}(\.[0-9]+)?h)?([0-9]{1,7}(\.[0-9]+)?m)?([0-9]{1,9}(\.[0-9]+)?s)?([0-9]{1,12}(\.[0-9]+)?ms)?$
    except: ^[0.hms]+$
  IMEX_ISOLATION:
    expected: domain
    pattern: ^domain$
  IMEX_PEERS:
    expected: true or false
    pattern: ^(1|t|T|true|TRUE|True|0|f|F|false|FALSE|False)$
  KUBE_API_BURST:
    expected: a whole number from 1 to 1000000
    pattern: ^([1-9][0-9]{0,5}|1000000)$
  KUBE_API_QPS:
    expected: a number above 0
    pattern: ^[0-9]{1,15}(\.[0-9]{1,15})?$
    except: ^[0.]+$
  METRICS_PATH:
    expected: a URL path other than /healthz and /readyz
    pattern: ^[A-Za-z0-9_./-]+$
    except: ^/*(healthz|readyz)$
  WEBHOOK_CERT_LIFETIME: *duration
