import { setTimeout as pause } from 'node:timers/promises';
import { inParallel } from '../harness/control-plane/api.ts';
import { median, percentile } from '../harness/statistics.ts';
import { withoutDaemons } from './contender.ts';
import { StatusWatch } from './status-watch.ts';
import type { Suite } from './suite.ts';
import { SyntheticDomain } from './synthetic-domain.ts';

const CHURN_INTERVAL_MS = 100;
const PROBES = 50;
const PROBE_INTERVAL_MS = 80;

/** How long small domains wait for their status, alone and beside a large one with ten changes a second. */
export function fairness(smallDomains: number, largeNodes: number): Suite {
  return {
    compares: false,
    start: withoutDaemons,
    async run({ ours, inTurn }): Promise<void> {
      const { api } = ours.plane;
      const small: SyntheticDomain[] = [];
      await inParallel(Array(smallDomains).keys(), async (number) => {
        const domain = await SyntheticDomain.create(api, `small-${number}`, 0);
        await domain.growTo(2);
        small.push(domain);
      });
      const large = await SyntheticDomain.create(api, 'large', 0);
      await large.growTo(largeNodes);
      // Without the large one, whose parsing here would be counted as lag.
      const watch = new StatusWatch(api, 'metadata.name!=large');
      const controller = await ours.startController();
      for (const domain of small) await watch.untilReadyCount(domain, 2);
      // One node stays down, so that the churn does not flip the overall status.
      await large.setStatus(large.node(0), 'NotReady');

      let probes = 0;
      const probe = async (): Promise<number[]> => {
        const lags: number[] = [];
        for (const domain of Array.from({ length: PROBES }, () => small[probes++ % small.length])) {
          await pause(PROBE_INTERVAL_MS);
          if (domain)
            lags.push(
              await watch.timeChange(domain, domain.node(0), watch.readyCount(domain) === 2 ? 'NotReady' : 'Ready'),
            );
        }
        return lags;
      };
      const churn = async (signal: AbortSignal): Promise<void> => {
        for (let turn = 0; !signal.aborted || turn % 20 !== 0; turn++) {
          const node = large.node(1 + (turn % 10) * 18);
          await Promise.all([large.setStatus(node, turn % 20 < 10 ? 'NotReady' : 'Ready'), pause(CHURN_INTERVAL_MS)]);
        }
      };
      await inTurn(async () => {
        // For the last of the large domain's writes to pass.
        await pause(4000);
        const idle = await probe();
        const churning = new AbortController();
        const [busy] = await Promise.all([probe().finally(() => churning.abort()), churn(churning.signal)]);
        return {
          [`Status lag of ${smallDomains} small domains, idle, median (ms)`]: median(idle),
          [`Status lag of ${smallDomains} small domains, beside churn, median (ms)`]: median(busy),
          [`Status lag of ${smallDomains} small domains, idle, 90th percentile (ms)`]: percentile(idle, 0.9),
          [`Status lag of ${smallDomains} small domains, beside churn, 90th percentile (ms)`]: percentile(busy, 0.9),
        };
      });
      watch.stop();
      await controller.kill();
    },
  };
}
