/** What NVIDIA's kubelet plugin would leave in /imexd, cut down to the keys that matter here. */
export const IMEX_CONFIG_TEMPLATE = `# Rendered by the daemon.
LOG_LEVEL=4
DAEMONIZE=0
SERVER_PORT=50000
IMEX_NODE_CONFIG_FILE={{ .IMEXDaemonNodesConfigPath }}
IMEX_CMD_ENABLED=1
IMEX_CMD_BIND_INTERFACE_IP={{ .IMEXCmdBindInterfaceIP }}
IMEX_CMD_PORT=50005
`;
