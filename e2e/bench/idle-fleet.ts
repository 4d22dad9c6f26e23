/**
 * What idle daemons cost the API server. Some hundreds run the daemon's own code in this process, each with a Node, a pod, a
 * token and a connection of its own. The difference that they make is scaled to 5,000.
 */
import { randomUUID } from 'node:crypto';
import { setMaxListeners } from 'node:events';
import path from 'node:path';
import { setTimeout as pause } from 'node:timers/promises';
import { DEFAULT_MAX_NODES, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { imexOnPath } from '@compute-domains/daemon/imex/imex';
import { daemonMetrics } from '@compute-domains/daemon/metrics';
import { Resident, type ResidentOptions } from '@compute-domains/daemon/resident/resident';
import { NO_WORKSPACE } from '@compute-domains/daemon/resident/workspace';
import type { HttpClient } from '@compute-domains/kube/client/http-client';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import { systemClock as clock } from '@compute-domains/service/clock';
import { silentLogger as log } from '@compute-domains/service/log';
import { Registry } from 'prom-client';
import { clientFor, inParallel } from '../harness/control-plane/api.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';
import { parseMeta } from '../harness/history/recorder.ts';
import { nodeManifest } from '../harness/nodes/node-manifest.ts';
import { cpuSecondsOf } from '../harness/processes/proc.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';
import { withoutDaemons } from './contender.ts';
import type { Sample, Suite } from './suite.ts';
import { DAEMON_POD, PEER_SETTINGS } from './synthetic-domain.ts';

const FLEET = 5000;

interface Seat {
  readonly self: ResidentOptions['self'];
  readonly kubeconfig: string;
}

async function addSeat(plane: ControlPlane, number: number): Promise<Seat> {
  const [name, rack] = [`gpu-node-${number}`, cliqueID(Math.floor(number / DEFAULT_MAX_NODES))];
  await plane.api.create({ resource: NODES }, nodeManifest(name, rack));
  // A daemon whose pod has no DaemonSet deletes that pod.
  const owner = { apiVersion: 'apps/v1', kind: 'DaemonSet', name: RESIDENT_DAEMON_SET, uid: randomUUID() };
  const pod = {
    metadata: { ...DAEMON_POD.metadata, name, ownerReferences: [owner] },
    spec: { ...DAEMON_POD.spec, nodeName: name },
  };
  const { uid } = parseMeta(await plane.api.create({ resource: PODS, namespace: DRIVER_NAMESPACE }, pod)).metadata;
  const token = await plane.api.token(DRIVER_NAMESPACE, DAEMON_ACCOUNT, { name, uid });
  const identity = { nodeName: name, podName: name, podUID: uid, podNamespace: DRIVER_NAMESPACE, podIP: '127.0.0.1' };
  return {
    self: { ...PEER_SETTINGS, ...identity, cliqueID: rack },
    kubeconfig: writeKubeconfig(path.join(plane.dir, name), { server: plane.server, caFile: plane.caFile, token }),
  };
}

function residentOn({ self }: Seat, client: HttpClient): Resident {
  const metrics = daemonMetrics(new Registry(), {
    isReady: () => true,
    clique: () => undefined,
    hasWorkWaiting: () => false,
  });
  const unused = { metrics, imex: imexOnPath('', clock), peerCheckIntervalMs: Infinity, workspace: NO_WORKSPACE };
  return new Resident({ ...unused, self, client, clock, random: Math.random, log });
}

/** The API server over a window in which nothing else happens. Its memory is what a garbage collection leaves. */
async function observe(plane: ControlPlane, windowMs: number): Promise<Sample> {
  const sum = (metrics: string, series: string): number =>
    (metrics.match(new RegExp(`^${series}.* \\S+$`, 'gm')) ?? []).reduce(
      (total, line) => total + Number(line.split(' ').at(-1)),
      0,
    );
  const ofDaemons = '.*resource="(nodes|pods|daemonsets|computedomaincliques)"';
  await plane.text('/debug/pprof/heap?gc=1');
  const [before, cpuBefore] = [await plane.text('/metrics'), cpuSecondsOf(plane.apiServerPid)];
  await pause(windowMs);
  const [cpuAfter, after] = [cpuSecondsOf(plane.apiServerPid), await plane.text('/metrics')];
  const requests = (metrics: string): number => sum(metrics, `apiserver_request_total${ofDaemons}`);
  return {
    'API server CPU (% of a core)': ((cpuAfter - cpuBefore) / windowMs) * 100_000,
    'API server heap and stacks (MiB)': sum(before, 'go_memstats_(heap_alloc|stack_inuse)_bytes') / 2 ** 20,
    watches: sum(after, `apiserver_longrunning_requests${ofDaemons}`),
    'requests a second': ((requests(after) - requests(before)) / windowMs) * 1000,
  };
}

async function measure(plane: ControlPlane, seats: readonly Seat[], windowMs: number): Promise<Sample> {
  const without = await observe(plane, windowMs);
  const life = new AbortController();
  setMaxListeners(0, life.signal);
  const [clients, runs]: [HttpClient[], Promise<unknown>[]] = [[], []];
  const cpuBefore = cpuSecondsOf(plane.apiServerPid);
  await inParallel(seats, async (seat) => {
    const client = await clientFor(seat.kubeconfig, 'daemon');
    const resident = residentOn(seat, client);
    clients.push(client);
    runs.push(resident.run(life.signal));
    await until('a daemon to be idle', () => resident.whyNotReady() === undefined);
  });
  const connecting = { 'API server CPU to connect them all (s)': cpuSecondsOf(plane.apiServerPid) - cpuBefore };
  const figures = Object.entries({ ...(await observe(plane, windowMs)), ...connecting });
  life.abort();
  await Promise.all(runs);
  for (const client of clients) client.close();
  const label = `${FLEET.toLocaleString('en')} idle daemons, scaled from ${seats.length}`;
  return Object.fromEntries(
    figures.map(([name, value]) => [`${label}: ${name}`, ((value - (without[name] ?? 0)) * FLEET) / seats.length]),
  );
}

export function idleFleet(count: number, windowMs: number): Suite {
  return {
    compares: false,
    start: withoutDaemons,
    async run({ ours: { plane }, inTurn }): Promise<void> {
      const seats: Seat[] = [];
      await inParallel(Array(count).keys(), async (number) => seats.push(await addSeat(plane, number)));
      await inTurn(() => measure(plane, seats, windowMs));
    },
  };
}
