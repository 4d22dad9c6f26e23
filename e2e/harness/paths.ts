import path from 'node:path';

export const ROOT = path.resolve(import.meta.dirname, '../..');
export const DIST = path.join(ROOT, 'dist');
export const CHART = path.join(ROOT, 'charts/compute-domains');
export const STAND_IN = path.join(ROOT, 'e2e/stand-in');
const TOOLS = path.join(process.env.TOOLS_DIR || path.join(ROOT, '.tools/env'), 'bin');

export const DAEMON = path.join(DIST, 'compute-domain-daemon');
export const CONTROLLER = path.join(DIST, 'compute-domain-controller');

export function tool(name: 'kubectl' | 'helm'): string {
  return path.join(TOOLS, name);
}

export function controlPlaneTool(
  name: 'etcd' | 'kube-apiserver' | 'kube-controller-manager' | 'kube-scheduler',
): string {
  return path.join(process.env.KUBEBUILDER_ASSETS || TOOLS, name);
}

/** The executables start with `env node`, so the Node that runs the tests comes before the machine's own programs. */
export const BASE_PATH = [DIST, path.dirname(process.execPath), '/usr/bin', '/bin', process.env.PATH].join(
  path.delimiter,
);
