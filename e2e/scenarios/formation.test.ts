import { readFileSync } from 'node:fs';
import { DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { expect } from 'vitest';
import { clientFor } from '../harness/control-plane/api.ts';
import { BASE_PATH, DAEMON, STAND_IN } from '../harness/paths.ts';
import { capture } from '../harness/processes/child.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();

scenario('18 daemons released together get 18 distinct indices and identical name files', async (world) => {
  const nodes = await world.addNodes(18);
  for (const node of nodes) node.link.tcp.hold();
  await world.startController();
  const domain = await world.createDomain({ numNodes: 18 });
  await domain.add(nodes);
  await until('all daemons to connect', () => nodes.every((node) => node.link.tcp.held > 0));
  for (const node of nodes) node.link.tcp.open();
  await domain.untilReady(nodes);
  await world.settle();

  expect(nodes.map((node) => domain.entry(node).index).sort((a, b) => a - b)).toEqual([...Array(18).keys()]);
  const nodeFiles = new Set(nodes.map((node) => readFileSync(`${node.imexDir}/nodes.cfg`, 'utf8')));
  expect([...nodeFiles]).toEqual([expect.stringMatching(/^(compute-domain-daemon-[4-9bcdf]+-00\d\d\n){18}$/)]);
  expect(new Set(nodes.map((node) => node.hosts().join())).size).toBe(1);
  expect(readFileSync(nodes[0].hostsFile, 'utf8')).toMatch(/^127\.0\.0\.1\tlocalhost\n/);
  const [clique] = domain.cliques;
  expect(clique.metadata.labels).toEqual({ [DOMAIN_LABEL]: domain.uid, [`${DOMAIN_LABEL}.cliqueID`]: cliqueID(1) });
  expect(clique.metadata.ownerReferences.map(({ uid }) => uid).sort()).toEqual(nodes.map(({ pod }) => pod.uid).sort());

  const ctl = {
    command: `${STAND_IN}/nvidia-imex-ctl`,
    args: ['-c', `${nodes[0].imexDir}/imexd.cfg`, '-N', '-j'],
    env: { PATH: BASE_PATH },
  };
  await expect.poll(async () => JSON.parse((await capture(ctl)).stdout).status).toBe('UP');
  expect(world.errors()).toEqual([]);
});

scenario(
  'a domain over several cliques and a node without a fabric becomes Ready, and no daemon touches it',
  async (world) => {
    await world.startController();
    const [plain] = await world.addNodes(1, 'none');
    const fabric = [...(await world.addNodes(2, 1)), ...(await world.addNodes(2, 2)), ...(await world.addNodes(1, 3))];
    const domain = await world.formDomain([plain, ...fabric]);

    expect(domain.rows.map(({ name }) => name)).toEqual([plain, ...fabric].map(({ name }) => name).sort());
    expect(domain.row(plain)).toEqual({
      name: plain.name,
      ipAddress: plain.pod.ip,
      cliqueID: '',
      index: -1,
      status: 'Ready',
    });
    expect(domain.object.status).toMatchObject({ observedGeneration: 1, readyNodes: 6, expectedNodes: 6, cliques: 3 });
    expect(domain.condition()).toMatchObject({ status: 'True', reason: 'AllNodesReady', observedGeneration: 1 });
    expect(plain.imexRuns()).toEqual([]);
    expect((await world.api.get(plain.pod.ref)).metadata.labels[`${DOMAIN_LABEL}.cliqueID`]).toBe('');

    const byDaemons = world.requests().filter(({ source }) => !source.startsWith('controller'));
    expect(byDaemons.filter(({ path }) => /\/computedomains\b/.test(path))).toEqual([]);
    const watches = () => fabric[0].link.http.requests.filter(({ isWatch }) => isWatch);
    await expect
      .poll(() =>
        watches()
          .map(({ path }) => path)
          .sort(),
      )
      .toEqual([
        expect.stringContaining(`metadata.name=${fabric[0].pod.ref.name}`),
        expect.stringContaining(`metadata.name=${fabric[0].name}`),
        expect.stringContaining(`metadata.name=${domain.uid}.${cliqueID(1)}`),
      ]);
    const managers = (await world.api.get(domain.ref)).metadata.managedFields.filter(({ subresource }) => subresource);
    expect(managers).toMatchObject([{ manager: 'compute-domains-controller', operation: 'Apply' }]);
    expect(world.errors()).toEqual([]);
  },
);

scenario('deletion leaves nothing', async (world) => {
  await world.startController();
  const nodes = await world.addNodes(3);
  const domain = await world.formDomain(nodes);
  const daemons = nodes.map(({ pod }) => pod.daemon);
  expect([world.recorder.daemonSets.current.length, world.recorder.templates.current.length]).toEqual([0, 1]);

  await domain.delete();

  const kinds = 'computedomains,computedomaincliques,daemonsets,resourceclaimtemplates,pods,nodes';
  await expect.poll(() => world.plane.mustKubectl(['get', kinds, '-A', '-l', DOMAIN_LABEL, '-o', 'name'])).toBe('');
  await world.untilIdle(nodes);
  expect(daemons.map(({ exit }) => exit)).toEqual([undefined, undefined, undefined]);
  expect(nodes.map((node) => node.imex())).toEqual([undefined, undefined, undefined]);
  expect(world.errors()).toEqual([]);
});

scenario('an emptied node list really empties, and lastTransitionTime moves only with the status', async (world) => {
  await world.startController();
  const nodes = await world.addNodes(1);
  const domain = await world.createDomain({ numNodes: 2 });
  const first = await domain.untilReason('NoNodesJoined');
  await until('the next second', () => Date.now() > Date.parse(first.lastTransitionTime) + 1000);
  await domain.add(nodes);
  expect((await domain.untilReason('WaitingForNodes')).lastTransitionTime).toBe(first.lastTransitionTime);
  await domain.remove(nodes);
  await domain.untilReason('NoNodesJoined');
  expect(domain.rows).toEqual([]);
  await world.untilIdle(nodes);
  await expect.poll(() => domain.cliques.flatMap(({ daemons }) => daemons)).toEqual([]);
});

scenario("a condition applied by another field manager survives the controller's writes", async (world) => {
  await world.startController();
  const nodes = await world.addNodes(2);
  const domain = await world.createDomain({ numNodes: 2 });
  await domain.untilReason('NoNodesJoined');
  const audited = {
    type: 'Audited',
    status: 'True',
    reason: 'Passed',
    message: 'ok',
    lastTransitionTime: '2026-01-01T00:00:00Z',
  };
  const auditor = await clientFor(world.plane.kubeconfig, 'auditor');
  const body = {
    apiVersion: DOMAINS.apiVersion,
    kind: DOMAINS.kind,
    metadata: { name: domain.ref.name },
    status: { conditions: [audited] },
  };
  await auditor.write({ verb: 'apply', target: { ...domain.ref, subresource: 'status' }, body });
  auditor.close();

  await domain.add(nodes);
  await domain.untilReady(nodes);

  expect(domain.condition('Audited')).toEqual(audited);
});

scenario("users editing a domain's labels throughout cause no error and lose no edit", async (world) => {
  await world.startController();
  const nodes = await world.addNodes(3);
  const domain = await world.createDomain({ numNodes: 3 });
  const written = {};
  const applied = {};
  let editing = true;
  const edit = async (write) => {
    for (let round = 0; editing; round++) await write(round);
  };
  const editors = Promise.all([
    edit(async (round) => {
      written[`updated-${round % 40}`] = `${round}`;
      await world.api.edit(domain.ref, ({ metadata }) => {
        metadata.labels = { ...metadata.labels, [`updated-${round % 40}`]: `${round}` };
      });
    }),
    edit(async (round) => {
      applied[`applied-${round % 40}`] = `${round}`;
      const metadata = { name: domain.ref.name, labels: applied };
      await world.api.client.write({
        verb: 'apply',
        target: domain.ref,
        body: { apiVersion: DOMAINS.apiVersion, kind: DOMAINS.kind, metadata },
      });
      // An update must get a turn between two applies.
      await world.api.get(domain.ref);
      await world.api.get(domain.ref);
    }),
  ]);
  await domain.add(nodes);
  await domain.untilReady(nodes);
  nodes[0].killImex();
  await until('IMEX to be back', () => nodes[0].imexRuns()[1]?.upAt);
  await domain.untilReady(nodes);
  editing = false;
  await editors;

  expect(Object.keys(written).length).toBeGreaterThan(3);
  expect((await world.api.get(domain.ref)).metadata).toMatchObject({
    labels: { ...written, ...applied },
    finalizers: [DOMAIN_LABEL],
  });
  expect(world.logs.filter(({ source, line }) => source.startsWith('controller') && /ERROR|cannot/.test(line))).toEqual(
    [],
  );
});

scenario('a standby is ready, writes nothing, and takes over', async (world) => {
  const leader = await world.startController({ env: SHORT_LEASE });
  await until('a leader', () => leader.isLeader());
  const standby = await world.startController({ env: SHORT_LEASE });
  const nodes = await world.addNodes(2);
  const domain = await world.formDomain(nodes.slice(0, 1));
  expect((await standby.fetch('/healthz')).status).toBe(200);
  expect(standby.link.http.requests.filter(({ method }) => method !== 'GET')).toEqual([]);

  expect(await leader.stop()).toMatchObject({ code: 0 });
  await domain.add(nodes);

  await domain.untilReady(nodes);
  expect(await standby.isLeader()).toBe(true);
});

scenario('check asks IMEX itself, and needs no HTTP endpoint, kubeconfig or fabric', async (world) => {
  await world.startController();
  const [node] = await world.addNodes(1);
  await world.formDomain([node]);
  const env = { PATH: `${STAND_IN}:${BASE_PATH}`, IMEX_DIR: node.imexDir, CLIQUE_ID: cliqueID(1), POD_IP: node.pod.ip };
  const check = (changes = {}) => capture({ command: DAEMON, args: ['-v', '4', 'check'], env: { ...env, ...changes } });

  expect(await check()).toEqual({ code: 0, stdout: '', stderr: '' });
  expect(await check({ POD_IP: '127.9.9.9' })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('from an earlier pod'),
  });
  node.setImexFaults({ state: 'WAITING_FOR_PEERS' });
  expect(await check()).toMatchObject({
    code: 1,
    stderr: 'compute-domain-daemon: not ready: IMEX answers WAITING_FOR_PEERS\n',
  });
  expect((await check({ CLIQUE_ID: '', IMEX_DIR: '/nonexistent' })).code).toBe(0);
  node.setImexFaults();
});
