/** What a running job depends on, for scenarios that must show it undisturbed. */
import * as v from 'valibot';
import { BASE_PATH, STAND_IN } from '../paths.ts';
import { outputOf } from '../processes/child.ts';
import type { SimNode } from './sim-node.ts';

export interface NodeProcesses {
  readonly node: string;
  readonly pod: string | undefined;
  readonly daemon: number | undefined;
  readonly imex: number | undefined;
  readonly imexStarts: number;
}

/** Equal before and after only if no pod was replaced, and no daemon or IMEX restarted. */
export function processesOf(nodes: readonly SimNode[]): NodeProcesses[] {
  return nodes.map((node) => ({
    node: node.name,
    pod: node.pod?.uid,
    daemon: node.pod?.daemon?.pid,
    imex: node.imex()?.pid,
    imexStarts: node.imexRuns().length,
  }));
}

const reportSchema = v.object({
  nodes: v.record(v.string(), v.object({ connections: v.record(v.string(), v.object({ status: v.string() })) })),
});

/** How many IMEXes, itself included, the stand-in on each node is connected to. */
export function connectionsOf(nodes: readonly SimNode[]): Promise<number[]> {
  const count = async ({ imexDir }: SimNode): Promise<number> => {
    const args = ['-c', `${imexDir}/imexd.cfg`, '-N', '-j'];
    const text = await outputOf({ command: `${STAND_IN}/nvidia-imex-ctl`, args, env: { PATH: BASE_PATH } });
    return Object.values(v.parse(reportSchema, JSON.parse(text)).nodes)
      .flatMap(({ connections }) => Object.values(connections))
      .filter(({ status }) => status === 'CONNECTED').length;
  };
  return Promise.all(nodes.map(count));
}
