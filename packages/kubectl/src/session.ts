import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import path from 'node:path';
import { loadCredentials } from '@compute-domains/kube/client/credentials';
import { HttpClient } from '@compute-domains/kube/client/http-client';
import { proxyFromEnvironment } from '@compute-domains/kube/client/proxy-environment';
import { systemClock } from '@compute-domains/service/clock';
import type { Environment } from '@compute-domains/service/flags';
import type { Reader } from './load/access.ts';

/** The flags that every command takes. */
export interface Options {
  readonly namespace?: string;
  readonly allNamespaces?: boolean;
  readonly kubeconfig?: string;
  readonly context?: string;
  readonly cluster?: string;
  readonly user?: string;
  readonly as?: string;
  readonly asGroup?: readonly string[];
  readonly asUid?: string;
  readonly output?: 'json' | 'yaml' | 'wide' | 'name';
  readonly driverNamespace?: string;
  /** In milliseconds. */
  readonly requestTimeout?: number;
}

export interface Session {
  readonly client: HttpClient;
  /** The client itself, or what watches through it. */
  readonly reader: Reader;
  readonly server: string;
  /** Where to look for domains; undefined means everywhere. */
  readonly namespace: string | undefined;
  /** The namespace that a user who may not read across the cluster is most likely to be let into. */
  readonly homeNamespace: string;
  readonly driverNamespace: string | undefined;
  /** How a suggested command starts, so that it reaches the same cluster as the same user. */
  readonly kubectl: readonly string[];
}

const POD_NAMESPACE_FILE = '/var/run/secrets/kubernetes.io/serviceaccount/namespace';

/** The file or list of files that kubectl would read. Empty means the credentials of the pod that this runs in. */
export function kubeconfigFor(options: Options, env: Environment): string {
  const homeFile = path.join(homedir(), '.kube', 'config');
  const inPod = Boolean(env.KUBERNETES_SERVICE_HOST) && !existsSync(homeFile);
  return options.kubeconfig || env.KUBECONFIG || (inPod ? '' : homeFile);
}

/** Picks credentials, a proxy and a namespace as kubectl does. If `attended`, a credential plugin may prompt. */
export async function openSession(options: Options, env: Environment, attended: boolean): Promise<Session> {
  const { context, cluster, user, as, asUid, asGroup, driverNamespace, requestTimeout: requestTimeoutMs } = options;
  const kubeconfig = kubeconfigFor(options, env);
  const impersonate = { user: as, uid: asUid, groups: asGroup };
  const loaded = await loadCredentials({ kubeconfig, context, cluster, user, env, impersonate, attended });
  const credentials = { ...loaded, proxy: loaded.proxy ?? proxyFromEnvironment(loaded.server, env) };
  const podNamespace = !kubeconfig && existsSync(POD_NAMESPACE_FILE) && readFileSync(POD_NAMESPACE_FILE, 'utf8').trim();
  const homeNamespace = options.namespace ?? (credentials.namespace || podNamespace || 'default');
  const flags = Object.entries({ kubeconfig: options.kubeconfig, context, cluster, user, as, 'as-uid': asUid });
  const client = new HttpClient({ credentials, clock: systemClock, name: 'kubectl-computedomain', requestTimeoutMs });
  return {
    client,
    reader: client,
    server: credentials.server.origin,
    namespace: options.allNamespaces ? undefined : homeNamespace,
    homeNamespace,
    driverNamespace,
    kubectl: [
      'kubectl',
      ...flags.flatMap(([name, value]) => (value ? `--${name}=${value}` : [])),
      ...(asGroup ?? []).map((group) => `--as-group=${group}`),
    ],
  };
}
