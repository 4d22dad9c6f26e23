import { anyText, type Flag, integerIn, positiveNumber } from '@compute-domains/service/flags';
import type { RateLimit } from './rate-limiter.ts';

export type ClientFlags = {
  readonly kubeconfig: Flag<string>;
  readonly qps: Flag<number>;
  readonly burst: Flag<number>;
};

export function clientFlags(defaults: RateLimit): ClientFlags {
  return {
    kubeconfig: {
      name: 'kubeconfig',
      description: 'Path of a kubeconfig. Without it, the credentials of the pod are used.',
      default: '',
      parse: anyText,
    },
    qps: {
      name: 'kube-api-qps',
      description: 'Requests a second to the API server, on average.',
      default: String(defaults.qps),
      parse: positiveNumber,
    },
    burst: {
      name: 'kube-api-burst',
      description: 'Requests to the API server in one burst.',
      default: String(defaults.burst),
      parse: integerIn(1, 1_000_000),
    },
  };
}
