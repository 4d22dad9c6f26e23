import { existsSync, readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import path from 'node:path';
import { loadCredentials } from '@compute-domains/kube/client/credentials';
import { HttpClient } from '@compute-domains/kube/client/http-client';
import { systemClock } from '@compute-domains/service/clock';
import type { Environment } from '@compute-domains/service/flags';
import type { Options } from './arguments.ts';

export interface Session {
  readonly client: HttpClient;
  readonly server: string;
  /** Where to look for domains; undefined means everywhere. */
  readonly namespace: string | undefined;
  /** The namespace that a user who may not read across the cluster is most likely to be let into. */
  readonly homeNamespace: string;
  readonly driverNamespace: string | undefined;
  /** How a suggested command starts, so that it reaches the same cluster. */
  readonly kubectl: readonly string[];
}

const POD_NAMESPACE_FILE = '/var/run/secrets/kubernetes.io/serviceaccount/namespace';

/** Picks credentials and a namespace as kubectl does. It contacts nothing. */
export async function openSession(options: Options, env: Environment): Promise<Session> {
  const { context, driverNamespace, requestTimeout: requestTimeoutMs } = options;
  const homeFile = path.join(homedir(), '.kube', 'config');
  const inPod = Boolean(env.KUBERNETES_SERVICE_HOST) && !existsSync(homeFile);
  const kubeconfig = options.kubeconfig || env.KUBECONFIG || (inPod ? '' : homeFile);
  const credentials = await loadCredentials({ kubeconfig, context, env });
  const podNamespace = !kubeconfig && existsSync(POD_NAMESPACE_FILE) && readFileSync(POD_NAMESPACE_FILE, 'utf8').trim();
  const homeNamespace = options.namespace ?? (credentials.namespace || podNamespace || 'default');
  return {
    client: new HttpClient({ credentials, clock: systemClock, name: 'kubectl-computedomain', requestTimeoutMs }),
    server: credentials.server.origin,
    namespace: options.allNamespaces ? undefined : homeNamespace,
    homeNamespace,
    driverNamespace,
    kubectl: [
      'kubectl',
      ...(options.kubeconfig ? [`--kubeconfig=${options.kubeconfig}`] : []),
      ...(context ? [`--context=${context}`] : []),
    ],
  };
}
