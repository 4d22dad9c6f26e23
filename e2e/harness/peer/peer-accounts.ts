import { CLIQUES } from '@compute-domains/api/names';
import type { V1PolicyRule } from '@kubernetes/client-node';
import { DRIVER_NAMESPACE } from '../control-plane/cluster.ts';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import { until } from '../wait.ts';

export const PEER_CONTROLLER_ACCOUNT = 'peer-controller';
/** The name that NVIDIA's DaemonSets ask for. */
export const PEER_DAEMON_ACCOUNT = 'compute-domain-daemon-service-account';

const RBAC = 'rbac.authorization.k8s.io';
const NVIDIA = 'resource.nvidia.com';

function allow(group: string, resource: string, ...writes: string[]): V1PolicyRule {
  return { apiGroups: [group], resources: [resource], verbs: ['get', 'list', 'watch', ...writes] };
}

/** The writes that NVIDIA's chart allows and no more, so that our daemon is also tried under those rights. */
const RIGHTS: Readonly<Record<string, readonly V1PolicyRule[]>> = {
  [PEER_CONTROLLER_ACCOUNT]: [
    allow('', 'pods'),
    allow('', 'nodes', 'update'),
    allow('apps', 'daemonsets', 'create', 'update', 'patch', 'delete'),
    allow('coordination.k8s.io', 'leases', 'create', 'update'),
    allow('resource.k8s.io', 'resourceclaimtemplates', 'create', 'update', 'delete'),
    allow(NVIDIA, 'computedomains', 'update'),
    allow(NVIDIA, 'computedomains/status', 'update'),
    allow(NVIDIA, CLIQUES.plural, 'update'),
  ],
  [PEER_DAEMON_ACCOUNT]: [
    allow('', 'pods', 'patch'),
    allow(NVIDIA, 'computedomains', 'update', 'patch'),
    allow(NVIDIA, 'computedomains/status', 'update', 'patch'),
    allow(NVIDIA, CLIQUES.plural, 'create', 'update', 'patch'),
  ],
};

/** Accounts for NVIDIA's two programs. They are ordinary ones, subject to RBAC and flow control like ours. */
export async function installPeerAccounts(plane: ControlPlane, namespace: string = DRIVER_NAMESPACE): Promise<void> {
  const items = Object.entries(RIGHTS).flatMap(([name, rules]) => [
    { apiVersion: 'v1', kind: 'ServiceAccount', metadata: { name, namespace } },
    { apiVersion: `${RBAC}/v1`, kind: 'ClusterRole', metadata: { name }, rules },
    {
      apiVersion: `${RBAC}/v1`,
      kind: 'ClusterRoleBinding',
      metadata: { name: `${name}-${namespace}` },
      roleRef: { apiGroup: RBAC, kind: 'ClusterRole', name },
      subjects: [{ kind: 'ServiceAccount', name, namespace }],
    },
  ]);
  const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  await plane.mustKubectl(['apply', '--server-side', '--validate=false', '-f', '-'], list);
  for (const name of Object.keys(RIGHTS)) {
    const args = ['auth', 'can-i', 'list', 'pods', `--as=system:serviceaccount:${namespace}:${name}`];
    await until(`the rights of ${name}`, async () => (await plane.kubectl(args)).code === 0);
  }
}
