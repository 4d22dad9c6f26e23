/** The files that cluster.sh and node.sh start their programs with. */
import { generateKeyPairSync, randomUUID } from 'node:crypto';
import { mkdir, writeFile } from 'node:fs/promises';
import path from 'node:path';
import { ROOT, STAND_IN } from '../../harness/paths.ts';
import type { PluginSettings } from '../plugin/settings.ts';

export const DRIVER_NAMESPACE = 'nvidia-dra-driver';
export const FABRIC = { clusterUUID: '7c1f5a52-3b0e-4d6a-9e41-0d2f8c6b1a77', clique: 1 } as const;
export const CLIQUE_ID = `${FABRIC.clusterUUID}.${FABRIC.clique}`;

const SERVER = 'https://10.96.0.1';

export async function writeConfigFiles(folder: string, nodes: readonly string[]): Promise<void> {
  const files = new Map<string, string>();
  const users: string[] = [];
  const addUser = (file: string, name: string, group: string): string => {
    const token = randomUUID();
    users.push(`${token},${name},${name},${group}\n`);
    files.set(`${file}.kubeconfig`, kubeconfig(folder, token));
    return token;
  };

  addUser('admin', 'admin', 'system:masters');
  const pluginToken = addUser('plugin', 'kubelet-plugin', 'system:masters');
  for (const [index, node] of nodes.entries()) {
    addUser(node, `system:node:${node}`, 'system:nodes');
    const plugin: PluginSettings = {
      node,
      namespace: DRIVER_NAMESPACE,
      cliqueID: CLIQUE_ID,
      server: SERVER,
      token: pluginToken,
      imexFolder: STAND_IN,
    };
    files.set(`${node}/plugin.json`, JSON.stringify(plugin));
    files.set(`${node}/kubelet.json`, JSON.stringify(KUBELET));
    files.set(`${node}/containerd.toml`, containerd(path.join(folder, node, 'cni')));
    files.set(`${node}/cni/pods.conflist`, podNetwork(`10.244.${index + 1}.0/24`));
  }
  files.set('tokens.csv', users.join(''));
  const { privateKey } = generateKeyPairSync('ec', { namedCurve: 'P-256' });
  files.set('accounts.key', privateKey.export({ type: 'sec1', format: 'pem' }).toString());

  for (const [name, text] of files) {
    const file = path.join(folder, name);
    await mkdir(path.dirname(file), { recursive: true });
    await writeFile(file, text, { mode: 0o600 });
  }
}

function kubeconfig(folder: string, token: string): string {
  const cluster = { server: SERVER, 'certificate-authority': path.join(folder, 'certs/apiserver.crt') };
  return JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    clusters: [{ name: 'nodes', cluster }],
    users: [{ name: 'nodes', user: { token } }],
    contexts: [{ name: 'nodes', context: { cluster: 'nodes', user: 'nodes' } }],
    'current-context': 'nodes',
  });
}

const KUBELET = {
  apiVersion: 'kubelet.config.k8s.io/v1beta1',
  kind: 'KubeletConfiguration',
  // The kubelet's API needs no authentication here, because nothing outside the sandbox can reach it.
  authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
  authorization: { mode: 'AlwaysAllow' },
  cgroupDriver: 'cgroupfs',
  failSwapOn: false,
  // Leave the machine alone: its kernel settings, its firewall and its folders.
  protectKernelDefaults: true,
  makeIPTablesUtilChains: false,
  volumePluginDir: '/var/lib/kubelet/flex',
  resolvConf: '',
  // The kubelet's defaults for these two need CAP_SYS_RESOURCE, which a container may lack.
  oomScoreAdj: 0,
  maxOpenFiles: 20_000,
  // The nodes share the machine's disk and have no registry to pull from, so a full disk must neither evict pods nor
  // delete images.
  evictionHard: { 'memory.available': '1Mi' },
  imageGCHighThresholdPercent: 100,
  localStorageCapacityIsolation: false,
  // So that a cut-off node is noticed in seconds.
  nodeLeaseDurationSeconds: 8,
  nodeStatusUpdateFrequency: '2s',
};

function containerd(cniFolder: string): string {
  return `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "busybox:stable"
enable_cdi = true
cdi_spec_dirs = ["/run/cdi"]
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = ${JSON.stringify(path.join(ROOT, '.tools/nodes/env/lib/cni'))}
conf_dir = ${JSON.stringify(cniFolder)}
`;
}

function podNetwork(subnet: string): string {
  const bridge = { type: 'bridge', bridge: 'pods', isDefaultGateway: true, ipam: { type: 'host-local', subnet } };
  return JSON.stringify({ cniVersion: '1.0.0', name: 'pods', plugins: [bridge] });
}
