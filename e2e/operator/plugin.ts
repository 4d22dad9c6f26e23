/** Runs the built plugin as a user would: through the real kubectl. */
import { randomUUID } from 'node:crypto';
import path from 'node:path';
import { SERVICE_ACCOUNTS } from '../harness/control-plane/api.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';
import { tool } from '../harness/paths.ts';
import { Child, capture, type Output } from '../harness/processes/child.ts';
import { until } from '../harness/wait.ts';

type Env = Readonly<Record<string, string>>;

export function plugin(plane: ControlPlane, args: readonly string[], env: Env = {}): Promise<Output> {
  return capture({ command: tool('kubectl'), args: ['computedomain', ...args], env: { ...plane.env, ...env } });
}

/** For a test that acts while the plugin runs. */
export function startPlugin(plane: ControlPlane, args: readonly string[], env: Env = {}): Child {
  return new Child({ command: tool('kubectl'), args: ['computedomain', ...args], env: { ...plane.env, ...env } });
}

/** On a pseudo-terminal of 100 columns, which merges stderr into stdout. The arguments must need no quoting. */
export function pluginOnTerminal(plane: ControlPlane, args: readonly string[], env: Env = {}): Promise<Output> {
  const line = `stty cols 100; exec "$KUBECTL" computedomain ${args.join(' ')}`;
  return capture({
    command: 'script',
    args: ['--quiet', '--return', '--command', line, '/dev/null'],
    env: { ...plane.env, SHELL: '/bin/sh', KUBECTL: tool('kubectl'), TERM: 'xterm', LANG: 'C.UTF-8', ...env },
  });
}

/** The environment of a user at home in `default`, who has the built-in `view` role in the given namespaces only. */
export async function viewerOf(plane: ControlPlane, namespaces: readonly string[]): Promise<Env> {
  const name = `viewer-${randomUUID().slice(0, 8)}`;
  await plane.api.create({ resource: SERVICE_ACCOUNTS, namespace: 'default' }, { metadata: { name } });
  for (const namespace of namespaces) {
    const grant = ['--clusterrole=view', `--serviceaccount=default:${name}`];
    await plane.mustKubectl(['create', 'rolebinding', name, '-n', namespace, ...grant]);
    const mayList = ['auth', 'can-i', 'list', 'computedomains', `--as=system:serviceaccount:default:${name}`];
    await until('the role to apply', async () => (await plane.kubectl([...mayList, '-n', namespace])).code === 0);
  }
  const access = { server: plane.server, caFile: plane.caFile, token: await plane.api.token('default', name) };
  return { KUBECONFIG: writeKubeconfig(path.join(plane.dir, name), access) };
}
