import { existsSync, readFileSync } from 'node:fs';
import { isIPv6 } from 'node:net';
import { createSecureContext } from 'node:tls';
import { type Clock, systemClock } from '@compute-domains/service/clock';
import { messageOf, UsageError } from '@compute-domains/service/errors';
import type { Environment } from '@compute-domains/service/flags';
import type { HttpHeaders, TlsSettings } from './exchange.ts';
import { type Impersonation, impersonationHeaders } from './impersonation.ts';
import type { Choice, Target } from './kubeconfig.ts';

export interface Authorization extends TlsSettings {
  readonly headers: HttpHeaders;
}

export interface Credentials {
  readonly server: URL;
  /** The namespace of the current context, if it has one. */
  readonly namespace: string | undefined;
  readonly proxy: URL | undefined;
  /** Headers and TLS settings for one request. Ask each time: tokens and certificates rotate. */
  authorize(): Promise<Authorization>;
  /**
   * Drops the cached result of a credential plugin, so that the next request runs the plugin again. The server may
   * reject a token before it expires, and some tokens have no expiry.
   */
  forget(): void;
}

export interface CredentialSource extends Choice {
  /** One file, or several separated as in KUBECONFIG. Empty means in-cluster. */
  readonly kubeconfig: string;
  readonly env: Environment;
  readonly clock?: Clock;
  readonly impersonate?: Impersonation;
  /** A person runs the program, so a credential plugin may prompt them. */
  readonly attended?: boolean;
}

const SERVICE_ACCOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';
const PROXY_SCHEMES = /^(https?|socks(4a?|5h?)?):\/\//i;

/**
 * Fails when there are no credentials, where kubectl would fall back to localhost:8080. A daemon in a pod needs no
 * kubeconfig, and has little time and memory, so the code for one is loaded on demand.
 */
export async function loadCredentials(source: CredentialSource): Promise<Credentials> {
  const { kubeconfig } = source;
  try {
    const credentials = kubeconfig ? await fromKubeconfig(source) : inCluster(source);
    // Check the keys now, so that a bad one is reported with its source. Later it would look like a connection error
    // and be retried for ever.
    const { ca, cert, key } = await credentials.authorize();
    if (ca && !String(ca).includes('-----BEGIN')) throw new Error('the certificate authority is not in PEM form');
    if (cert || key) checkClientCertificate({ cert, key });
    return credentials;
  } catch (error) {
    if (!kubeconfig && error instanceof UsageError) throw error;
    const origin = kubeconfig ? `kubeconfig ${kubeconfig}` : 'in-cluster credentials';
    throw new UsageError(`${origin}: ${messageOf(error).split('\n')[0]}`);
  }
}

/** The message leaves the URL out, because it may hold a password. */
export function parseProxy(url: string, origin: string): URL {
  if (PROXY_SCHEMES.test(url) && URL.canParse(url)) return new URL(url);
  throw new UsageError(`${origin} is not an http, https or socks5 URL`);
}

function checkClientCertificate(pair: Pick<TlsSettings, 'cert' | 'key'>): void {
  try {
    createSecureContext(pair);
  } catch (error) {
    throw new Error(`the client certificate or its key is unusable: ${messageOf(error)}`);
  }
}

function inCluster({ env, impersonate = {} }: CredentialSource): Credentials {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  const tokenFile = `${SERVICE_ACCOUNT}/token`;
  if (!host || !port || !existsSync(tokenFile)) {
    throw new UsageError('no kubeconfig and no in-cluster credentials: set --kubeconfig (KUBECONFIG), or run in a pod');
  }
  const token = followToken(tokenFile, '');
  const impersonation = impersonationHeaders(impersonate);
  return {
    server: new URL(`https://${isIPv6(host) ? `[${host}]` : host}:${port}`),
    namespace: undefined,
    proxy: undefined,
    authorize: async () => ({
      ca: readFileSync(`${SERVICE_ACCOUNT}/ca.crt`),
      headers: { ...impersonation, Authorization: `Bearer ${token()}` },
    }),
    forget: () => {},
  };
}

async function fromKubeconfig(source: CredentialSource): Promise<Credentials> {
  const { Kubeconfig } = await import('./kubeconfig.ts');
  const target = new Kubeconfig(source.kubeconfig).select(source);
  const { cluster, user } = target;
  if (!/^https?:\/\//i.test(cluster.server) || !URL.canParse(cluster.server)) {
    throw new Error(`the server ${JSON.stringify(cluster.server)} is not an http or https URL`);
  }
  const impersonation = impersonationHeaders(source.impersonate ?? {}, user);
  const proxy = cluster['proxy-url'] ? parseProxy(cluster['proxy-url'], 'the proxy-url') : undefined;
  const login = await loginOf(target, source);
  return {
    server: new URL(cluster.server),
    namespace: target.namespace || undefined,
    proxy,
    async authorize(): Promise<Authorization> {
      const { headers, ...pair } = await login.authorize();
      return {
        ca: authorityOf(target),
        cert: fileOrData(user['client-certificate'], user['client-certificate-data']),
        key: fileOrData(user['client-key'], user['client-key-data']),
        servername: cluster['tls-server-name'] || undefined,
        rejectUnauthorized: !cluster['insecure-skip-tls-verify'],
        ...pair,
        headers: { ...impersonation, ...headers },
      };
    },
    forget: () => login.forget?.(),
  };
}

type Login = Pick<Credentials, 'authorize'> & Partial<Pick<Credentials, 'forget'>>;

/** As in kubectl, a credential plugin is not run for a user who has a token, a password or a certificate. */
async function loginOf(
  target: Target,
  { env, clock = systemClock, attended = false }: CredentialSource,
): Promise<Login> {
  const { cluster, user } = target;
  if (user.token || user.tokenFile) {
    const token = user.tokenFile ? followToken(user.tokenFile, user.token) : (): string => user.token.trim();
    return { authorize: async () => ({ headers: { Authorization: `Bearer ${token()}` } }) };
  }
  if (user.username) {
    const Authorization = `Basic ${Buffer.from(`${user.username}:${user.password}`).toString('base64')}`;
    return { authorize: async () => ({ headers: { Authorization } }) };
  }
  if (user.exec && !user['client-certificate'] && !user['client-certificate-data']) {
    const { ExecPlugin } = await import('./exec-plugin.ts');
    const plugin = new ExecPlugin({ exec: user.exec, cluster, authority: authorityOf(target), env, clock, attended });
    return {
      async authorize(): Promise<Authorization> {
        const { token, clientCertificateData: cert, clientKeyData: key } = await plugin.credential();
        return { ...(cert && { cert, key }), headers: token ? { Authorization: `Bearer ${token}` } : {} };
      },
      forget: () => plugin.forget(),
    };
  }
  if (user['auth-provider']) {
    const { providerLogin } = await import('./auth-provider.ts');
    return { authorize: providerLogin(user['auth-provider'], cluster.server) };
  }
  return { authorize: async () => ({ headers: {} }) };
}

/** A token file that is being rewritten can read as empty, in which case the previous token is used. */
function followToken(file: string, initial: string): () => string {
  let token = initial;
  return () => {
    if (!initial || existsSync(file)) token = readFileSync(file, 'utf8').trim() || token;
    return token;
  };
}

function authorityOf({ cluster }: Target): Buffer | undefined {
  return fileOrData(cluster['certificate-authority'], cluster['certificate-authority-data']);
}

function fileOrData(file: string, base64: string): Buffer | undefined {
  if (file) return readFileSync(file);
  return base64 ? Buffer.from(base64, 'base64') : undefined;
}
