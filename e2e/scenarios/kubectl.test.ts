/** Plain kubectl, and every reason of the Ready condition, on which the plugin must agree with the controller. */
import { DOMAINS } from '@compute-domains/api/names';
import { NODES, PODS, pathOf, refTo } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { readCrds } from '../harness/control-plane/crds.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';
import { plugin } from '../operator/plugin.ts';
import { eventsOf } from '../operator/signals.ts';

const scenario = useCluster();

const cells = (text) =>
  text
    .trim()
    .split('\n')
    .map((line) => line.split(/\s{2,}/));

/** Waits for the reason, checks that an event and `why` give it too, and returns the message and the first cause. */
async function expectReason(world, domain, reason, eventType) {
  const { status, message } = await domain.untilReason(reason);
  await expect.poll(() => eventsOf(world.api, domain.uid)).toContain(`${eventType} ${reason}`);
  const why = await plugin(world.plane, ['why', domain.ref.name, '-n', domain.ref.namespace, '-o', 'json']);
  const report = JSON.parse(why.stdout);
  expect([why.code, report.reason]).toEqual([status === 'True' ? 0 : 1, reason]);
  return { message, cause: report.causes[0] };
}

scenario('get shows the columns under the short names, and wait follows the condition', async (world) => {
  const { plane } = world;
  await world.startController();
  const nodes = [...(await world.addNodes(2, 1)), ...(await world.addNodes(1, 2))];
  const domain = await world.createDomain({ name: 'train', numNodes: 3 });
  expect((await expectReason(world, domain, 'NoNodesJoined', 'Normal')).cause.evidence).toEqual([
    { message: '0 of 3 nodes joined', nodes: [], pods: [] },
    { message: 'no live pod in namespace default claims the template train-channel', nodes: [], pods: [] },
  ]);

  await domain.add(nodes.slice(0, 2));
  await until('two nodes', () => domain.object.status.readyNodes === 2);
  expect((await expectReason(world, domain, 'WaitingForNodes', 'Normal')).message).toBe('2 of 3 nodes joined');
  expect(cells(await plane.mustKubectl(['get', 'cdomain']))).toEqual([
    ['NAME', 'STATUS', 'READY', 'EXPECTED', 'CLIQUES', 'REASON', 'AGE'],
    ['train', 'NotReady', '2', '3', '1', 'WaitingForNodes', expect.stringMatching(/^\d+[sm]/)],
  ]);
  const wait = (timeout) => plane.kubectl(['wait', '--for=condition=Ready', 'cdomain/train', `--timeout=${timeout}`]);
  expect((await wait('0')).code).toBe(1);

  const waiting = wait('2m');
  await domain.add(nodes.slice(2));
  expect(await waiting).toMatchObject({ code: 0, stdout: expect.stringContaining('condition met') });
  await expectReason(world, domain, 'AllNodesReady', 'Normal');
  expect(domain.condition()).toMatchObject({ status: 'True', observedGeneration: 1 });
  expect(cells(await plane.mustKubectl(['get', 'computedomains', '-o', 'wide']))[1]).toEqual([
    ...['train', 'Ready', '3', '3', '2', 'AllNodesReady'],
    expect.any(String),
    ...['0', '0', '3 nodes ready'],
  ]);
  const cliques = async () => cells(await plane.mustKubectl(['get', 'cdclique', '-A'])).map((row) => row.slice(2, 5));
  await expect.poll(cliques).toEqual([
    ['DOMAIN', 'CLIQUE', 'MEMBERS'],
    ['default/train', cliqueID(1), '2'],
    ['default/train', cliqueID(2), '1'],
  ]);
  expect(await plane.mustKubectl(['describe', 'cdomain', 'train'])).toMatch(
    /Normal +AllNodesReady .* compute-domains-controller +3 nodes ready/,
  );
});

scenario('explain describes every field', async ({ plane }) => {
  const squeezed = (text) => text.replace(/\s+/g, ' ');
  const check = async (path, schema) => {
    const fields = Object.entries((schema.items ?? schema).properties ?? {});
    if (fields.length === 0) return 0;
    const text = await until(`explain ${path}`, () => plane.mustKubectl(['explain', path]), { intervalMs: 200 });
    expect(text).not.toMatch(/<no description>|<empty>/);
    let count = fields.length;
    for (const [name, field] of fields) {
      expect(text).toMatch(new RegExp(`^  ${name}\\t`, 'm'));
      if (['apiVersion', 'kind', 'metadata'].includes(name)) continue;
      expect(squeezed(text)).toContain(field.description);
      count += await check(`${path}.${name}`, field);
    }
    return count;
  };
  for (const { spec } of readCrds('ours')) {
    expect(await check(spec.names.shortNames[0], spec.versions[0].schema.openAPIV3Schema)).toBeGreaterThan(10);
  }
});

scenario('a domain that cannot be set up, or is on its way out, says so', async (world) => {
  const { api, plane } = world;
  const controller = await world.startController();
  const first = await world.createDomain({ templateName: 'shared' });
  await expectReason(world, first, 'NoNodesRequired', 'Normal');

  const clash = await world.createDomain({ templateName: 'shared' });
  expect(await expectReason(world, clash, 'TemplateNameConflict', 'Warning')).toMatchObject({
    message: 'ResourceClaimTemplate default/shared exists and does not belong to this domain',
    cause: { nextStep: { command: ['kubectl', 'describe', '-n', 'default', 'resourceclaimtemplate/shared'] } },
  });

  const shapeless = world.adopt(
    await api.create({ resource: DOMAINS, namespace: 'default' }, { metadata: { name: 'x' } }),
  );
  expect((await expectReason(world, shapeless, 'InvalidSpec', 'Warning')).message).toBe('spec: missing');

  const newer = { metadata: { name: 'newer' }, spec: { channels: [{ resourceClaimTemplate: { name: 'newer' } }] } };
  const unsupported = world.adopt(await api.create({ resource: DOMAINS, namespace: 'default' }, newer));
  const { cause } = await expectReason(world, unsupported, 'UnsupportedSpec', 'Warning');
  expect(cause.evidence[0].message).toContain('spec.channels');

  await plane.mustKubectl(['create', 'namespace', 'thrifty']);
  const counted = 'count/resourceclaimtemplates.resource.k8s.io';
  await plane.mustKubectl(['create', 'quota', 'none', '-n', 'thrifty', `--hard=${counted}=0`]);
  await until('the quota', async () =>
    (await plane.mustKubectl(['get', 'quota', 'none', '-n', 'thrifty', '-o', 'jsonpath={.status.used}'])).includes(
      counted,
    ),
  );
  const refused = await world.createDomain({ namespace: 'thrifty' });
  expect((await expectReason(world, refused, 'ChildRefused', 'Warning')).message).toContain('exceeded quota: none');

  const recover = controller.link.http.intercept(({ method, path }) =>
    method === 'POST' && path.includes('/resourceclaimtemplates') ? { answer: 500 } : undefined,
  );
  const slow = await world.createDomain();
  expect((await expectReason(world, slow, 'Provisioning', 'Normal')).message).toMatch(
    /^waiting for ResourceClaimTemplate /,
  );
  recover();

  await api.edit(first.ref, ({ metadata }) => metadata.finalizers.push('example.com/hold'));
  await api.delete(first.ref);
  await expectReason(world, first, 'Deleting', 'Normal');
  await expect.poll(() => first.condition().message).toContain('held by example.com/hold');
  await until('our finalizer to go', () => first.object.metadata.finalizers.length === 1);
  await api.merge(first.ref, { metadata: { finalizers: null } });
  for (const domain of [clash, refused, slow]) await domain.delete();
});

scenario(
  'a daemon pod that cannot be scheduled, pulled or kept running is named, and the rest counted',
  async (world) => {
    const { api } = world;
    await world.startController();
    const nodes = ['a', 'b', 'c', 'd', 'e'].map((letter) => ({ name: `bare-${letter}` }));
    for (const { name } of nodes) await api.create({ resource: NODES }, { metadata: { name } });
    const domain = await world.createDomain();
    await domain.add(nodes);
    await until('the pods', () => world.recorder.residents.current.length === nodes.length);
    const pods = world.recorder.residents.current;
    const report = (status) => Promise.all(pods.map((pod) => api.merge(refTo(PODS, pod, 'status'), { status })));
    const container = (state, lastState) => ({
      conditions: null,
      containerStatuses: [
        { name: 'compute-domain-daemon', image: 'x', imageID: '', ready: false, restartCount: 0, state, lastState },
      ],
    });
    const crash = { terminated: { exitCode: 1, message: 'starting\nCDI is off' } };
    const { cause: unplaced } = await expectReason(world, domain, 'DaemonPodUnschedulable', 'Warning');
    expect(unplaced.evidence[0].message).toContain('nodes are available');
    // Once the pods have nodes, the scheduler leaves their statuses to this test.
    for (const pod of pods) {
      const binding = { metadata: { name: pod.metadata.name }, target: { name: pod.nodeName } };
      const path = pathOf(refTo(PODS, pod, 'binding'));
      await world.plane.mustKubectl(['create', '--raw', path, '-f', '-'], JSON.stringify(binding));
    }

    for (const [reason, evidence, status] of [
      [
        'DaemonImagePullFailed',
        'no such tag',
        container({ waiting: { reason: 'ErrImagePull', message: 'no such tag' } }),
      ],
      ['DaemonPodFailing', 'exit code 1: CDI is off', container({ waiting: { reason: 'CrashLoopBackOff' } }, crash)],
    ]) {
      await report(status);
      await expect
        .poll(() => domain.condition()?.message)
        .toBe(`5 nodes blocked: bare-a, bare-b, bare-c and 2 more (bare-a: ${evidence})`);
      const { cause } = await expectReason(world, domain, reason, 'Warning');
      expect(cause).toMatchObject({ reason, evidence: [{ message: evidence, nodes: nodes.map(({ name }) => name) }] });
    }
    // These nodes have no kubelet to confirm that their pods have ended.
    await domain.remove(nodes);
    for (const pod of pods) await api.delete(refTo(PODS, pod), { gracePeriodSeconds: 0 });
  },
);

scenario('a full clique and a node that is not ready are told apart', async (world) => {
  await world.startController({ env: { MAX_NODES_PER_IMEX_DOMAIN: '2' } });
  const [first, second, extra] = await world.addNodes(3);
  const domain = await world.formDomain([first, second]);
  await domain.add([extra]);
  expect((await expectReason(world, domain, 'CliqueFull', 'Warning')).message).toBe(
    `1 node blocked: ${extra.name} (${extra.name}: all 2 slots of clique ${cliqueID(1)} are taken)`,
  );
  await domain.remove([extra]);
  await domain.untilReady([first, second]);

  second.setImexFaults({ exitAtStart: 'no GPU' });
  second.killImex();
  expect((await expectReason(world, domain, 'NodesNotReady', 'Warning')).message).toContain(second.name);
  second.setImexFaults();
  await domain.untilReady([first, second]);
});

scenario('where the hosts run IMEX, a domain is Ready without nodes', async (world) => {
  await world.startController({ env: { IMEX_MODE: 'hostManaged', FEATURE_GATES: 'HostManagedIMEXDaemon=true' } });
  await expectReason(world, await world.createDomain({ numNodes: 4 }), 'HostManaged', 'Normal');
});
