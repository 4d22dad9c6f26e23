/** A rack whose daemons check their nodes, over hours of virtual time. The search for schedules runs without the checks. */
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { type Node, parseNode } from '@compute-domains/api/room';
import type { HealthChecks } from '@compute-domains/daemon/health/monitor';
import type { ApiError } from '@compute-domains/kube/client/api-error';
import { DAEMON_SETS, NODES, PODS } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import { BareEnvironment } from './bare-environment.ts';
import { Controller } from './controller.ts';
import type { Author } from './environment.ts';
import { TEMPLATES } from './fixtures.ts';
import { Machine } from './machine.ts';
import type { Stored } from './model-store.ts';
import { createObjects } from './shape.ts';

const [CLUSTER, CLIQUE] = ['6a130f54', '1'];
export const RACK = `${CLUSTER}.${CLIQUE}`;
const INTERVALS = { healthCheckIntervalMs: 60_000, selfTestIntervalMs: 3_600_000 };

/** What a node's nvidia-smi shows. */
export interface GpuState {
  readonly summary?: string;
  readonly driver?: string;
  readonly isUnreadable?: boolean;
}

export class HealthWorld extends BareEnvironment {
  readonly machines: readonly Machine[];
  /** By node. A node that is not here is sound. */
  readonly gpus = new Map<string, GpuState>();
  /** Every write that a program has sent. */
  readonly writes: Write[] = [];
  #controller: Controller | undefined;

  constructor(size: number, random: Random) {
    super(random);
    const nodes = Array<string>(size).fill(RACK);
    createObjects({ flavor: 'extended', nodes, numNodes: 0, held: false, leaderElection: false }, this.server);
    this.machines = nodes.map((cliqueID, number) => new Machine(number, `node-${number}`, cliqueID, this));
    for (const { ref } of this.machines)
      this.server.edit(ref, { metadata: { labels: { [DOMAIN_LABEL]: null } }, spec: {} });
    for (const { plural } of [PODS, NODES, DAEMON_SETS, TEMPLATES]) {
      this.server.subscribe(plural, () => {
        for (const machine of this.machines) machine.notice();
      });
    }
    this.replaceController();
  }

  get nodes(): Node[] {
    return this.server.list(NODES).map(parseNode);
  }

  replaceController(): void {
    this.#controller?.kill();
    this.#controller = new Controller('controller', { ...INTERVALS, quarantine: true, quarantineMaxPercent: 50 }, this);
  }

  healthChecks(nodeName: string): HealthChecks {
    return {
      ...INTERVALS,
      querySmi: async () => {
        const { summary = 'Healthy', driver = '580.1', isUnreadable } = this.gpus.get(nodeName) ?? {};
        const fabric = `<state>Completed</state><clusterUuid>${CLUSTER}</clusterUuid><cliqueId>${CLIQUE}</cliqueId>`;
        const gpu = `<gpu id="0"><fabric>${fabric}<health><summary>${summary}</summary></health></fabric></gpu>`;
        const stdout = `<nvidia_smi_log><driver_version>${driver}</driver_version>${gpu}</nvidia_smi_log>`;
        return isUnreadable
          ? { kind: 'failed', message: 'no answer' }
          : { kind: 'exited', code: 0, stdout, stderr: '' };
      },
    };
  }

  land(_: Author, write: Write): Stored | ApiError {
    this.writes.push(write);
    return this.server.write(write);
  }
}
