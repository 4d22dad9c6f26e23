import assert from 'node:assert';
import { CLIQUES, DOMAIN_LABEL, FINALIZER, HINT_LABEL, KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Daemon } from './daemon.ts';
import {
  CHILDREN,
  DAEMON_SET,
  DOMAIN,
  DOMAIN_UID,
  daemonPodsIn,
  KEEP_WARM_SECONDS,
  MAX_NODES,
  ownedIn,
} from './fixtures.ts';
import { fitsNode } from './placement.ts';
import { isProtected } from './shape.ts';
import type { Workload } from './workload.ts';
import type { World } from './world.ts';

/** Compares the store of a world that has come to rest with what really runs in it. */
export function checkConvergence(world: World): void {
  const domain = world.server.get(DOMAIN);
  const isRunning = domain !== undefined && (!domain.metadata.deletionTimestamp || isHeld(world));
  if (isRunning) checkFormed(world);
  else checkTornDown(world);
  for (const workload of world.workloads) checkHint(world, workload, isRunning);
  world.gangSafety.checkConvergence();
}

/** Whether the domain has been deleted, and is rightly still there. */
export function isHeld({ server, shape, workloads }: World): boolean {
  const { deletionTimestamp, finalizers } = server.get(DOMAIN)?.metadata ?? {};
  const isUsed = workloads.some(({ placed }) => placed?.domainUID === DOMAIN_UID);
  return Boolean(deletionTimestamp && finalizers?.includes(FINALIZER)) && isProtected(shape) && isUsed;
}

function checkHint({ server, machines }: World, { nodeName, labels, placed }: Workload, isRunning: boolean): void {
  const [hint, label] = [labels[HINT_LABEL], labels[DOMAIN_LABEL]];
  const keepWarm = Number.parseInt(server.get(DOMAIN)?.metadata.annotations?.[KEEP_WARM_ANNOTATION] ?? '', 10);
  const isOurPod = placed?.domainUID === DOMAIN_UID;
  const podSpec = server.get(DAEMON_SET)?.spec?.template?.spec;
  const isHintable = isRunning && podSpec !== undefined && fitsNode(podSpec, { [HINT_LABEL]: DOMAIN_UID });
  const isAwaited = placed !== undefined && placed.domainUID === hint && label !== hint;
  const mayBeWarm = isOurPod
    ? keepWarm > 0
    : !placed && keepWarm === KEEP_WARM_SECONDS.at(-1) && (label ?? hint) === hint;
  const isRight = hint === DOMAIN_UID ? isHintable && (isAwaited || mayBeWarm) : hint === undefined || isAwaited;
  assert(isRight, `the hint for ${hint} was left on ${nodeName}`);
  if (isHintable && isOurPod && label === DOMAIN_UID && keepWarm > 0) {
    assert(hint === DOMAIN_UID, `${nodeName} lacks the hint that would keep it warm`);
  }
  if (placed && !isOurPod && machines.every(({ name, powered }) => powered || name !== nodeName)) {
    const isBlocked = label === DOMAIN_UID || daemonPodsIn(server).some(({ spec }) => spec?.nodeName === nodeName);
    assert(!isBlocked, `another domain's pod is blocked on ${nodeName}`);
  }
}

function checkTornDown(world: World): void {
  const { server, machines, workloads } = world;
  assert(!server.get(DOMAIN)?.metadata.finalizers?.includes(FINALIZER), 'the domain was never released');
  for (const resource of [...CHILDREN.keys(), CLIQUES]) {
    assert(ownedIn(server, resource).length === 0, `${resource.plural} outlived the domain`);
  }
  // The plugin keeps its label on the node of a waiting pod for as long as another finalizer keeps the domain.
  const waiting = server.get(DOMAIN) ? workloads.filter(({ placed }) => placed?.domainUID === DOMAIN_UID) : [];
  for (const { metadata } of ownedIn(server, NODES)) {
    assert(
      waiting.some(({ nodeName }) => nodeName === metadata.name),
      `the label on ${metadata.name} outlived the domain`,
    );
  }
  assert(!machines.some(({ daemon }) => daemon), 'a daemon outlived the domain');
  world.reach('domain torn down');
}

function checkFormed(world: World): void {
  const { server, shape } = world;
  const machines = world.machines.filter(({ isRetired }) => !isRetired);
  for (const [kind, count] of CHILDREN) {
    const children = ownedIn(server, kind);
    assert(
      children.length === count && !children.some(({ metadata }) => metadata.deletionTimestamp),
      `a ${kind.kind} is missing`,
    );
  }

  const daemons = machines.flatMap(({ daemon }) => daemon ?? []);
  daemons.forEach(checkDaemon);
  for (const { nodeName, ipAddress, cliqueID, status } of server.list(CLIQUES).flatMap((c) => c.daemons ?? [])) {
    const machine = machines.find(({ name }) => name === nodeName);
    assert(machine?.podIdentity, `the entry of ${nodeName} outlived its pod`);
    // Nothing tells a dead node from one that is cut off, so its entry may stay as it was.
    if (!machine.powered) continue;
    const { podIP, cliqueID: ownClique } = machine.podIdentity;
    assert(podIP === ipAddress && ownClique === cliqueID, `the entry of ${nodeName} is from an earlier pod`);
    assert(status === 'Ready' && machine.daemon?.readyIndex !== undefined, `the entry of ${nodeName} is ${status}`);
  }

  const { status, nodes = [] } = server.get(DOMAIN)?.status ?? {};
  const serving = daemons.filter(({ readyIndex }) => readyIndex !== undefined);
  assert.deepStrictEqual(
    nodes.filter((row) => row.status === 'Ready').map(({ name, ipAddress, index }) => [name, ipAddress, index]),
    serving.map(({ self, readyIndex }) => [self.nodeName, self.podIP, readyIndex]),
    'the Ready rows are not the nodes with a ready IMEX',
  );
  if (machines.every(({ powered }) => powered)) {
    const isWarm = (name: string | undefined): boolean =>
      world.workloads.some(({ nodeName, placed }) => nodeName === name && placed?.domainUID !== DOMAIN_UID);
    const members = daemonPodsIn(server).filter(({ spec }) => !isWarm(spec?.nodeName)).length;
    const readyMembers = serving.filter(({ self }) => !isWarm(self.nodeName)).length;
    const isWhole = readyMembers === members && members >= shape.numNodes && !isHeld(world);
    assert(status === (isWhole ? 'Ready' : 'NotReady'), `the domain is ${status}`);
  }
}

function checkDaemon({ self, readyIndex, imex, hosts, clique }: Daemon): void {
  const entries = clique?.daemons ?? [];
  const entry = entries.find(({ nodeName }) => nodeName === self.nodeName);
  assert(entry || entries.length === MAX_NODES, `${self.nodeName} never joined a clique with room`);
  assert(entry?.index === readyIndex, `the IMEX of ${self.nodeName} has node ID ${readyIndex}, not ${entry?.index}`);
  if (!entry) return;
  const addresses = new Map(entries.map(({ index, ipAddress }) => [index, ipAddress]));
  assert.deepStrictEqual(hosts, addresses, `the hosts file of ${self.nodeName} is wrong`);
  assert.deepStrictEqual(imex?.addresses, addresses, `the IMEX of ${self.nodeName} has not looked its peers up`);
}
