import type { Clock } from '@compute-domains/service/clock';
import { METRIC_PREFIX } from '@compute-domains/service/metrics';
import { Counter, type Registry } from 'prom-client';
import type { ClientObserver } from './client.ts';
import { loadCredentials } from './credentials.ts';
import { HttpClient } from './http-client.ts';
import { type RateLimit, RateLimiter } from './rate-limiter.ts';

export interface ConnectOptions extends RateLimit {
  readonly name: string;
  readonly kubeconfig: string;
  readonly clock: Clock;
  readonly registry: Registry;
}

/** The client of a long-running program: rate-limited and measured. It contacts nothing until it is used. */
export async function connect({ name, kubeconfig, qps, burst, clock, registry }: ConnectOptions): Promise<HttpClient> {
  const credentials = await loadCredentials({ kubeconfig, env: process.env, clock });
  const rateLimiter = new RateLimiter({ qps, burst }, clock);
  return new HttpClient({ credentials, clock, name, rateLimiter, observer: clientMetrics(registry) });
}

function clientMetrics(registry: Registry): ClientObserver {
  const counter = (name: string, help: string, labelNames: string[]): Counter =>
    new Counter({ name: METRIC_PREFIX + name, help, labelNames, registers: [registry] });
  const requests = counter('api_requests_total', 'Requests to the API server; code 0 got no answer.', [
    'verb',
    'resource',
    'code',
  ]);
  const conflicts = counter('api_conflicts_total', 'Guarded writes that lost to another writer.', ['resource']);
  const restarts = counter('watch_restarts_total', 'Watches that ended or failed and were opened again.', ['resource']);
  return {
    request: (verb, resource, code) => requests.inc({ verb, resource, code }),
    conflict: (resource) => conflicts.inc({ resource }),
    watchRestart: (resource) => restarts.inc({ resource }),
  };
}
