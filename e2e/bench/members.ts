import { setMaxListeners } from 'node:events';
import { parseClique } from '@compute-domains/api/clique';
import { CLIQUES } from '@compute-domains/api/names';
import { Membership } from '@compute-domains/daemon/membership/membership';
import { imexIndexFor, JOINING, type LocalState } from '@compute-domains/daemon/membership/plan';
import { labelPod } from '@compute-domains/daemon/membership/writes';
import type { Client } from '@compute-domains/kube/client/client';
import { systemClock as clock } from '@compute-domains/service/clock';
import { silentLogger as log } from '@compute-domains/service/log';
import { clientFor } from '../harness/control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { type Contender, withoutDaemons } from './contender.ts';
import { writesTo } from './server-counters.ts';
import { StatusWatch } from './status-watch.ts';
import type { Sample, Suite } from './suite.ts';
import { PEER_SETTINGS, SyntheticDomain, type SyntheticNode } from './synthetic-domain.ts';

const IMEX_START_MS = 20;
/** Each holds a watch, and the server limits the streams of a connection. */
const MEMBERS_PER_CONNECTION = 18;

/** The daemon's own membership code, with an IMEX that is ready a moment after it gets an index. */
async function runMember(
  domain: SyntheticDomain,
  node: SyntheticNode,
  maxNodes: number,
  client: Client,
  signal: AbortSignal,
): Promise<void> {
  const { podName, podUID, entry } = node;
  const { nodeName, cliqueID, ipAddress: podIP } = entry;
  const domainLabel = `default/${domain.ref.name}`;
  const self = {
    ...PEER_SETTINGS,
    domainUID: domain.uid,
    domainLabel,
    cliqueID,
    nodeName,
    podIP,
    podName,
    podUID,
    podNamespace: DRIVER_NAMESPACE,
    maxNodes,
  };
  let local: LocalState = { index: undefined, report: JOINING };
  const followIndex = (): void => {
    const plan = member.plan();
    const index = plan && imexIndexFor(plan);
    if (index === local.index) return;
    if (local.index !== undefined) throw new Error(`${nodeName} lost its index`);
    local = { index, report: JOINING };
    clock.after(IMEX_START_MS, () => {
      local = { index, report: { status: 'Ready' } };
      member.localChanged();
    });
  };
  const member = new Membership({
    self,
    client,
    clock,
    random: Math.random,
    log,
    announcePod: (call) => client.write(labelPod(self), call).then(() => 'live'),
    local: () => local,
    onChange: () => queueMicrotask(followIndex),
    onPodEnding: () => {},
    onWrite: () => {},
  });
  await Promise.all([member.watch.run(signal), member.keepEntry(signal)]);
}

async function form(contender: Contender, domain: SyntheticDomain, cliqueSize: number, label: string): Promise<Sample> {
  const { plane } = contender;
  const count = domain.nodes.length;
  await domain.deleteCliques();
  const watch = new StatusWatch(plane.api);
  const controller = await contender.startController(cliqueSize);
  const clients = await Promise.all(
    Array.from({ length: count / MEMBERS_PER_CONNECTION }, () => clientFor(plane.kubeconfig, 'member')),
  );
  const life = new AbortController();
  setMaxListeners(0, life.signal);
  await watch.untilReadyCount(domain, 0);
  const writesBefore = await writesTo(plane, CLIQUES.plural);

  const startedAt = performance.now();
  const members = domain.nodes.map((node, number) => {
    const client = clients[Math.floor(number / MEMBERS_PER_CONNECTION)];
    return client && runMember(domain, node, cliqueSize, client, life.signal);
  });
  await watch.untilReadyCount(domain, count);
  const seconds = (performance.now() - startedAt) / 1000;

  const writes = (await writesTo(plane, CLIQUES.plural)) - writesBefore;
  life.abort();
  await Promise.all([...members, controller.kill()]);
  for (const client of clients) client.close();
  watch.stop();
  const cliques = await Promise.all(
    domain.racks().map(async ([first]) => first && parseClique(await plane.api.get(domain.cliqueRef(first)))),
  );
  if (cliques.some((clique) => new Set(clique?.daemons.map(({ index }) => index)).size !== cliqueSize))
    throw new Error('an index is shared');
  return {
    [`Simulated members to Ready, ${label} (s)`]: seconds,
    [`Clique writes per member, ${label}`]: writes / count,
  };
}

export function simulatedMembers(cliques: number, size: number): Suite {
  return {
    compares: false,
    start: withoutDaemons,
    async run({ ours, inTurn }): Promise<void> {
      const domain = await SyntheticDomain.create(ours.plane.api, 'members', cliques * size, size);
      await domain.addPods(cliques * size);
      await inTurn((contender) => form(contender, domain, size, `${cliques} × ${size}`));
    },
  };
}
