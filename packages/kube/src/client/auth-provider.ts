import type { RequestOptions } from 'node:https';
// The package's index would load every generated API class, at twice the memory of a whole daemon.
import { KubeConfig } from '@kubernetes/client-node/dist/config.js';
import type { HttpHeaders } from './exchange.ts';
import type { User } from './kubeconfig.ts';

/** Returns the function that gives the token of a kubeconfig's `auth-provider`, such as `oidc`, and refreshes it. */
export function providerLogin(
  authProvider: User['auth-provider'],
  server: string,
): () => Promise<{ headers: HttpHeaders }> {
  const config = new KubeConfig();
  // Only the headers are taken from the library, so the TLS setting given here has no effect.
  config.loadFromClusterAndUser({ name: 'cluster', server, skipTLSVerify: true }, { name: 'user', authProvider });
  return async () => {
    const options: RequestOptions = {};
    await config.applyToHTTPSOptions(options);
    const headers = Object.entries(options.headers ?? {}).map(([name, value]) => [name, String(value)]);
    return { headers: Object.fromEntries(headers) };
  };
}
