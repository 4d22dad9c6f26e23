/**
 * The proxy variables as Go reads them, so that a program takes the same route as kubectl. Node's own reading, and that
 * of the npm packages, lacks the address ranges that NO_PROXY usually holds for a cluster.
 */
import { BlockList, isIP } from 'node:net';
import type { Environment } from '@compute-domains/service/flags';
import { parseProxy } from './credentials.ts';
import { type Endpoint, endpointOf } from './exchange.ts';

const NEVER_PROXIED = ['127.0.0.0/8', '::1'];

export function proxyFromEnvironment(server: URL, env: Environment): URL | undefined {
  const variable = server.protocol === 'https:' ? 'HTTPS_PROXY' : 'HTTP_PROXY';
  const proxy = env[variable] || env[variable.toLowerCase()];
  const endpoint = endpointOf(server);
  if (!proxy || endpoint.host === 'localhost') return undefined;
  const exceptions = (env.NO_PROXY || env.no_proxy || '').toLowerCase().split(',');
  if ([...NEVER_PROXIED, ...exceptions].some((exception) => covers(exception.trim(), endpoint))) return undefined;
  return parseProxy(proxy.includes('://') ? proxy : `http://${proxy}`, variable);
}

function covers(exception: string, { host, port }: Endpoint): boolean {
  if (exception === '*') return true;
  const [, network, prefix] = /^(.+)\/(\d+)$/.exec(exception) ?? [];
  if (network) return isInRange(host, network, Number(prefix));
  const [, name = exception, onlyPort] = /^\[(.+)\]:(\d+)$/.exec(exception) ?? /^([^:]+):(\d+)$/.exec(exception) ?? [];
  if (name === '' || (onlyPort && Number(onlyPort) !== port)) return false;
  if (isIP(name) || isIP(host)) return isInRange(host, name);
  // `example.com` covers itself and the names under it. `.example.com` and `*.example.com` cover only the latter.
  return host === name || host.endsWith(name.replace(/^(\*?\.)?/, '.'));
}

function isInRange(address: string, network: string, prefix?: number): boolean {
  const version = isIP(network);
  const [family, bits] = version === 4 ? (['ipv4', 32] as const) : (['ipv6', 128] as const);
  if (version === 0 || isIP(address) !== version || (prefix ?? bits) > bits) return false;
  const range = new BlockList();
  range.addSubnet(network, prefix ?? bits, family);
  return range.check(address, family);
}
