import assert from 'node:assert';
import { hintOf } from '@compute-domains/api/hint';
import {
  CLIQUES,
  DOMAIN_LABEL,
  FINALIZER,
  HINT_LABEL,
  KEEP_WARM_ANNOTATION,
  TEMPLATE_HASH_ANNOTATION,
} from '@compute-domains/api/names';
import { DAEMON_SETS, NODES } from '@compute-domains/kube/client/resource';
import type { Daemon } from './daemon.ts';
import {
  adoptedDomainsIn,
  CHILDREN,
  DOMAIN,
  DOMAIN_UID,
  DOMAIN_UIDS,
  domainWith,
  HOLDER,
  KEEP_WARM_SECONDS,
  MAX_NODES,
  ownedIn,
  RESIDENTS,
  TEMPLATES,
} from './fixtures.ts';
import type { Machine } from './machine.ts';
import { isProtected } from './shape.ts';
import type { World } from './world.ts';

/** Compares the store of a world that has come to rest with what really runs in it. */
export function checkConvergence(world: World): void {
  const { server } = world;
  assert(server.get(HOLDER) && server.get(RESIDENTS), 'the holder or the resident DaemonSet is missing');
  const machines = world.machines.filter(({ isRetired }) => !isRetired);
  for (const machine of machines) {
    checkHint(world, machine);
    if (machine.powered) checkNode(world, machine);
  }
  for (const uid of DOMAIN_UIDS) {
    if (isRunning(world, uid)) checkFormed(world, uid, machines);
    else checkTornDown(world);
  }
  world.gangSafety.checkConvergence();
}

/** Whether the domain has been deleted, and is rightly still there. */
export function isHeld({ server, shape, workloads }: World): boolean {
  const { deletionTimestamp, finalizers } = server.get(DOMAIN)?.metadata ?? {};
  const isUsed = workloads.some(({ placed }) => placed?.domainUID === DOMAIN_UID);
  return Boolean(deletionTimestamp && finalizers?.includes(FINALIZER)) && isProtected(shape) && isUsed;
}

function isRunning(world: World, uid: string): boolean {
  const domain = domainWith(world.server, uid);
  return domain !== undefined && (!domain.metadata.deletionTimestamp || isHeld(world));
}

function isHintable(world: World, uid: string | undefined): boolean {
  if (uid === undefined || adoptedDomainsIn(world.server).includes(uid)) return false;
  return isRunning(world, uid);
}

/** The domain that has a job on the node. */
function userOf({ server, workloads }: World, { name, labels }: Machine): string | undefined {
  const placed = workloads.find(({ nodeName }) => nodeName === name)?.placed?.domainUID;
  return labels[DOMAIN_LABEL] ?? (placed && domainWith(server, placed) ? placed : undefined);
}

function checkHint(world: World, machine: Machine): void {
  const { server } = world;
  const { name, labels, powered, isCordoned, pod } = machine;
  const [user, uid] = [userOf(world, machine), labels[HINT_LABEL]];
  const hint = hintOf(server.get(machine.ref)?.metadata ?? {});
  if (isHintable(world, user)) assert(uid === user && hint?.inUse, `${name} lacks the hint for ${user}`);
  else if (uid !== undefined) {
    const keepWarm = Number.parseInt(domainWith(server, uid)?.metadata.annotations?.[KEEP_WARM_ANNOTATION] ?? '', 10);
    // The controller cannot tell that a node is dead if its daemon was not ready anyway.
    const wasReady = pod?.stored?.status?.containerStatuses?.[0]?.ready;
    const mayBeWarm = powered ? keepWarm === KEEP_WARM_SECONDS.at(-1) && !isCordoned : !wasReady;
    const isRight = !user && isHintable(world, uid) && !hint?.inUse && mayBeWarm && pod?.domainUID === uid;
    assert(isRight, `the hint for ${uid} was left on ${name}`);
  }
}

/**
 * After a rollback a job can have daemons of both kinds. Each DaemonSet then has pods that wait for the other's devices. The same
 * holds while a pod is stuck ending on a node without power, since either kind may get that node's device.
 */
function isMixed({ server, machines }: World, uid: string | undefined): boolean {
  if (uid === undefined || adoptedDomainsIn(server).includes(uid)) return false;
  return machines.some(
    ({ pod, powered, labels }) =>
      pod?.fixedDomainUID === uid || (!powered && pod?.isEnding && labels[DOMAIN_LABEL] === uid),
  );
}

function checkNode(world: World, machine: Machine): void {
  const { name, labels, daemon, pod } = machine;
  const wanted = labels[DOMAIN_LABEL] ?? labels[HINT_LABEL];
  const served = daemon?.serving?.domainUID;
  const user = userOf(world, machine);
  if (user && isRunning(world, user)) assert(served === user, `the job of ${user} is blocked on ${name}`);
  assert(served === wanted, `${name} serves ${served}, and not ${wanted}`);
  assert(pod?.domainUID === served, `the daemon pod on ${name} has the label of ${pod?.domainUID}`);
  const isSecond = machine.pods.filter(({ stored }) => stored).length > 1;
  assert(!isSecond || isMixed(world, served), `a second daemon pod waits on ${name}`);
  assert(daemon || !world.isChosen(machine), `${name} has no daemon`);
  if (daemon && served) checkDaemon(daemon);
  else if (daemon) checkIdleDaemon(world, daemon, user !== undefined);
}

function checkIdleDaemon({ server, machines }: World, { imex, pod }: Daemon, isNodeClaimed: boolean): void {
  const name = pod.self.nodeName;
  assert(!imex || imex.state === 'ended', `the idle daemon on ${name} runs IMEX`);
  assert(pod.workspace.files.size === 0, `the idle daemon on ${name} has a domain's files`);
  assert(!pod.stored?.metadata.ownerReferences?.some(({ kind }) => kind === 'Node'), `${name} owns its idle daemon`);
  // A new pod on a node without power never starts, which stops a rollout as a bad image would.
  const [current, own] = [server.get(RESIDENTS)?.spec?.template, pod.stored].map(
    (each) => each?.metadata?.annotations?.[TEMPLATE_HASH_ANNOTATION],
  );
  const mayWait = isNodeClaimed || machines.some(({ powered }) => !powered);
  assert(own === current || mayWait, `the idle daemon on ${name} is outdated`);
}

function checkTornDown(world: World): void {
  const { server, workloads } = world;
  assert(!server.get(DOMAIN)?.metadata.finalizers?.includes(FINALIZER), 'the domain was never released');
  // The kubelet plugin keeps its label on the node of a pod for as long as another finalizer keeps the domain.
  const waiting = server.get(DOMAIN) ? workloads.filter(({ placed }) => placed?.domainUID === DOMAIN_UID) : [];
  const labelled = ownedIn(server, NODES, DOMAIN_UID);
  for (const { metadata } of labelled) {
    assert(
      waiting.some(({ nodeName }) => nodeName === metadata.name),
      `the label on ${metadata.name} outlived the domain`,
    );
  }
  // A daemon follows that label, and so has a clique.
  for (const resource of [...CHILDREN.keys(), ...(labelled.length > 0 ? [] : [CLIQUES])]) {
    assert(ownedIn(server, resource, DOMAIN_UID).length === 0, `${resource.plural} outlived the domain`);
  }
  world.reach('domain torn down');
}

function checkChildren(world: World, uid: string, members: readonly Machine[]): void {
  const { server } = world;
  const isAdopted = adoptedDomainsIn(server).includes(uid);
  const [daemonSets = [], templates = []] = [DAEMON_SETS, TEMPLATES].map((kind) => ownedIn(server, kind, uid));
  // A pod on a node without power never ends, and keeps its DaemonSet.
  const isKept = world.machines.some(({ powered, pod }) => !powered && pod?.fixedDomainUID === uid);
  const isRight = isAdopted
    ? daemonSets.length === 1 && templates.length === 2 && (members.length > 0 || isKept)
    : isMixed(world, uid) || (daemonSets.length === 0 && templates.length === 1);
  assert(isRight, `${uid} has ${daemonSets.length} DaemonSets and ${templates.length} claim templates`);
  assert(![...daemonSets, ...templates].some(({ metadata }) => metadata.deletionTimestamp), 'a child is half deleted');
  if (isAdopted) world.reach('domain stayed adopted');
}

function checkFormed(world: World, uid: string, machines: readonly Machine[]): void {
  const { server, shape } = world;
  const domain = domainWith(server, uid);
  const members = machines.filter((machine) => userOf(world, machine) === uid);
  if (domain?.spec) checkChildren(world, uid, members);

  for (const { nodeName, ipAddress, cliqueID, status } of ownedIn(server, CLIQUES, uid).flatMap(
    (c) => c.daemons ?? [],
  )) {
    const machine = machines.find(({ name }) => name === nodeName);
    assert(machine?.pod?.domainUID === uid, `the entry of ${nodeName} outlived its pod`);
    // Nothing tells a dead node from one that is cut off, so its entry may stay as it was.
    if (!machine.powered) continue;
    const { podIP, cliqueID: ownClique } = machine.pod.self;
    assert(podIP === ipAddress && ownClique === cliqueID, `the entry of ${nodeName} is from an earlier pod`);
    const isReady = machine.daemon?.readyIndexIn(uid) !== undefined;
    assert(status === 'Ready' && isReady, `the entry of ${nodeName} is ${status}`);
  }

  const { status, nodes = [] } = domain?.status ?? {};
  const serving = members.filter(({ daemon }) => daemon?.readyIndexIn(uid) !== undefined);
  assert.deepStrictEqual(
    nodes.filter((row) => row.status === 'Ready').map(({ name, ipAddress, index }) => [name, ipAddress, index]),
    serving.map(({ name, pod, daemon }) => [name, pod?.self.podIP, daemon?.readyIndexIn(uid)]),
    'the Ready rows are not the nodes with a job and a ready IMEX',
  );
  if (domain?.spec && machines.every(({ powered }) => powered)) {
    const isWhole = serving.length === members.length && members.length >= shape.numNodes;
    const isReady = isWhole && !domain.metadata.deletionTimestamp;
    assert(status === (isReady ? 'Ready' : 'NotReady'), `${uid} is ${status}`);
  }
}

function checkDaemon(daemon: Daemon): void {
  const { imex, pod, clique, serving } = daemon;
  const [name, entries] = [pod.self.nodeName, clique?.daemons ?? []];
  const readyIndex = daemon.readyIndexIn(serving?.domainUID);
  const entry = entries.find(({ nodeName }) => nodeName === name);
  assert(entry || entries.length === MAX_NODES, `${name} never joined a clique with room`);
  assert(entry?.index === readyIndex, `the IMEX of ${name} has node ID ${readyIndex}, not ${entry?.index}`);
  if (!entry) return;
  const addresses = new Map(entries.map(({ index, ipAddress }) => [index, ipAddress]));
  assert.deepStrictEqual(pod.workspace.hosts, addresses, `the hosts file of ${name} is wrong`);
  assert.deepStrictEqual(imex?.addresses, addresses, `the IMEX of ${name} has not looked its peers up`);
}
