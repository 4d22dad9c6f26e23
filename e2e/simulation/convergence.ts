import assert from 'node:assert';
import { CLIQUES, DOMAIN_LABEL, FINALIZER } from '@compute-domains/api/names';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import type { Daemon } from './daemon.ts';
import { CHILDREN, DOMAIN, DOMAIN_UID, MAX_NODES } from './fixtures.ts';
import type { World } from './world.ts';

/** Compares the store of a world that has come to rest with what really runs in it. */
export function checkConvergence(world: World): void {
  const domain = world.server.get(DOMAIN);
  if (!domain || domain.metadata.deletionTimestamp) checkTornDown(world);
  else checkFormed(world);
}

function checkTornDown(world: World): void {
  const { server, machines } = world;
  assert(!server.get(DOMAIN)?.metadata.finalizers?.includes(FINALIZER), 'the domain was never released');
  for (const resource of [...CHILDREN.keys(), CLIQUES, NODES]) {
    const left = server.list(resource).filter(({ metadata }) => metadata.labels?.[DOMAIN_LABEL] === DOMAIN_UID);
    assert(left.length === 0, `${resource.plural} outlived the domain`);
  }
  assert(!machines.some(({ daemon }) => daemon), 'a daemon outlived the domain');
  world.reach('domain torn down');
}

function checkFormed(world: World): void {
  const { server, shape } = world;
  const machines = world.machines.filter(({ isRetired }) => !isRetired);
  for (const [kind, count] of CHILDREN) {
    const children = server.list(kind);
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
    const isWhole = serving.length === server.list(PODS).length && serving.length >= shape.numNodes;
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
