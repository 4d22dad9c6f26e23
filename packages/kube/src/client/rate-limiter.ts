import type { Clock } from '@compute-domains/service/clock';
import Bottleneck from 'bottleneck';

export interface RateLimit {
  readonly qps: number;
  readonly burst: number;
}

/** Runs a request when the client's rate limit allows. */
export type Throttle = <T>(request: () => Promise<T>) => Promise<T>;

const MAX_CONCURRENT = 64;

export function createThrottle({ qps, burst }: RateLimit, clock: Clock): Throttle {
  // Each token returns on its own timer. Bottleneck's own refill would wake an idle daemon four times a second.
  const limiter = new Bottleneck({ reservoir: burst, maxConcurrent: MAX_CONCURRENT });
  const refillMs = (1000 * burst) / qps;
  return (request) =>
    limiter.schedule(() => {
      clock.after(refillMs, () => void limiter.incrementReservoir(1));
      return request();
    });
}
