import { existsSync, readFileSync } from 'node:fs';
import type { RequestOptions } from 'node:https';
import { isIPv6 } from 'node:net';
import path from 'node:path';
import { createSecureContext } from 'node:tls';
import { fileFault, messageOf, UsageError } from '@compute-domains/service/errors';
import type { Environment } from '@compute-domains/service/flags';
import { decodeText } from '@compute-domains/service/text-file';
// The package's index would load every generated API class, at twice the memory of a whole daemon.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import { loadAll } from 'js-yaml';
import * as v from 'valibot';

export interface Credentials {
  readonly server: URL;
  /** The namespace of the current context, if it has one. */
  readonly namespace: string | undefined;
  readonly proxied: boolean;
  /** Headers and TLS settings for one request. Ask each time: tokens rotate. */
  authorize(): Promise<RequestOptions>;
  /**
   * Drops the cached result of a credential plugin, so that the next request runs the plugin again. The server may
   * reject a token before it expires, and some tokens have no expiry.
   */
  forget(): void;
}

export interface CredentialSource {
  /** One file, or several separated as in KUBECONFIG. Empty means in-cluster. */
  readonly kubeconfig: string;
  readonly context?: string | undefined;
  readonly env: Environment;
}

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

/** Fails when there are no credentials. The library's own loader would fall back to localhost:8080 instead. */
export async function loadCredentials({ kubeconfig, context, env }: CredentialSource): Promise<Credentials> {
  const origin = kubeconfig ? `kubeconfig ${kubeconfig}` : 'in-cluster credentials';
  try {
    const loaded = kubeconfig ? loadFiles(kubeconfig) : loadInCluster(env);
    if (context) loaded.config.setCurrentContext(context);
    const credentials = toCredentials(loaded);
    // Check the keys now, so that a bad one is reported with its source. Later it would look like a connection error
    // and be retried for ever.
    const { ca, cert, key } = await credentials.authorize();
    if (ca && !String(ca).includes('-----BEGIN')) throw new Error('the certificate authority is not in PEM form');
    if (cert || key) checkClientCertificate({ cert, key });
    return credentials;
  } catch (error) {
    throw error instanceof UsageError ? error : new UsageError(`${origin}: ${messageOf(error).split('\n')[0]}`);
  }
}

function checkClientCertificate(pair: Pick<RequestOptions, 'cert' | 'key'>): void {
  try {
    createSecureContext(pair);
  } catch (error) {
    throw new Error(`the client certificate or its key is unusable: ${messageOf(error)}`);
  }
}

interface Loaded {
  readonly config: KubeConfig;
  /** By user name. The library ignores a kubeconfig's `tokenFile`. */
  readonly tokenFiles: ReadonlyMap<string, string>;
}

function loadInCluster(env: Environment): Loaded {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  const tokenFile = `${SERVICE_ACCOUNT}/token`;
  if (!host || !port || !existsSync(tokenFile)) {
    throw new UsageError('no kubeconfig and no in-cluster credentials: set --kubeconfig (KUBECONFIG), or run in a pod');
  }
  const config = new KubeConfig();
  const server = `https://${isIPv6(host) ? `[${host}]` : host}:${port}`;
  config.loadFromClusterAndUser(
    { name: 'cluster', server, caFile: `${SERVICE_ACCOUNT}/ca.crt`, skipTLSVerify: false },
    { name: 'pod' },
  );
  return { config, tokenFiles: new Map([['pod', tokenFile]]) };
}

const fileSchema = v.object({
  users: v.nullish(
    v.array(v.object({ name: v.string(), user: v.nullish(v.object({ tokenFile: v.optional(v.string()) })) })),
  ),
});

/** As in kubectl, the first file to define a name wins, and a list may name files that are empty or do not exist. */
function loadFiles(list: string): Loaded {
  const named = list.split(path.delimiter).filter((file) => file !== '');
  const present = named.filter((file) => existsSync(file));
  const config = new KubeConfig();
  const tokenFiles = new Map<string, string>();
  for (const file of present.length > 0 ? present : named) {
    const text = readText(file);
    const [document] = loadAll(text);
    if (document === undefined || document === null) {
      if (present.length === 1) throw new Error('it is empty');
      continue;
    }
    const parsed = v.safeParse(fileSchema, document);
    if (!parsed.success) throw new Error('it is not a kubeconfig');
    const part = new KubeConfig();
    part.loadFromString(text);
    part.makePathsAbsolute(path.dirname(file));
    for (const { name, user } of parsed.output.users ?? []) {
      if (user?.tokenFile && !config.getUser(name))
        tokenFiles.set(name, path.resolve(path.dirname(file), user.tokenFile));
    }
    config.clusters.push(...part.clusters);
    config.users.push(...part.users);
    config.contexts.push(...part.contexts);
    config.currentContext ||= part.currentContext;
  }
  return { config, tokenFiles };
}

function readText(file: string): string {
  try {
    return decodeText(readFileSync(file));
  } catch (error) {
    throw new Error(fileFault(error));
  }
}

function toCredentials({ config, tokenFiles }: Loaded): Credentials {
  if (!config.currentContext) throw new Error('it has no current-context');
  const context = config.getContextObject(config.currentContext);
  if (!context) throw new Error(`it has no context ${JSON.stringify(config.currentContext)}`);
  const cluster = config.getCurrentCluster();
  if (!cluster) throw new Error(`it has no cluster ${JSON.stringify(context.cluster)}`);
  if (!/^https?:\/\//.test(cluster.server) || !URL.canParse(cluster.server)) {
    throw new Error(`the server ${JSON.stringify(cluster.server)} is not an http or https URL`);
  }
  // The message leaves the URL out, because it may hold a password.
  if (cluster.proxyUrl && !URL.canParse(cluster.proxyUrl)) throw new Error('the proxy-url is not a URL');
  const server = new URL(cluster.server);
  if (!config.getCurrentUser()) {
    if (context.user) throw new Error(`it has no user ${JSON.stringify(context.user)}`);
    // When a context has no user, the library also ignores the cluster's certificate authority. An empty user avoids
    // that.
    config.users.push({ name: context.user });
  }
  // The library refuses plain HTTP, as in `kubectl proxy`, unless verification is off; there is nothing to verify.
  if (server.protocol === 'http:') config.clusters.unshift({ ...cluster, skipTLSVerify: true });
  const tokenFile = tokenFiles.get(context.user);
  const plugin: string | undefined = config.getCurrentUser()?.exec?.command;
  let token = '';
  return {
    server,
    namespace: context.namespace,
    proxied: Boolean(cluster.proxyUrl),
    async authorize(): Promise<RequestOptions> {
      const options: RequestOptions = {};
      await config.applyToHTTPSOptions(options).catch((error: unknown) => Promise.reject(blame(plugin, error)));
      if (!tokenFile) return options;
      // A token file that is being rewritten can read as empty, in which case the previous token is used.
      token = readFileSync(tokenFile, 'utf8').trim() || token;
      return { ...options, headers: { ...options.headers, Authorization: `Bearer ${token}` } };
    },
    // Setting the policy, here to its default, is the library's one public way to empty its cache.
    forget: () => config.setExecCredentialPluginPolicy(undefined),
  };
}

/**
 * Names the credential plugin in its error. The library reports only the plugin's stderr, which may be empty, or a JSON
 * syntax error.
 */
function blame(plugin: string | undefined, error: unknown): unknown {
  const isAboutFile = error instanceof Error && 'syscall' in error && error.syscall === 'open';
  if (plugin === undefined || isAboutFile) return error;
  return new Error(`the credential plugin ${plugin} failed: ${messageOf(error).trim() || 'it gave no reason'}`);
}
