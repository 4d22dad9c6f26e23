import { CLIQUE_LABEL, CLIQUES, cliqueName, DOMAIN_LABEL } from '@compute-domains/api/names';
import { expect } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { reviewUpdates } from '../harness/control-plane/webhook.ts';
import { untilBackedOff } from '../harness/network/back-off.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { sinceBoot } from '../harness/processes/proc.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();
const RACK = cliqueID(1);
/** The bytes EF BF BF. JSON allows them, and YAML does not. */
const NONCHARACTER = '\uffff';
const CONTROLS = '\u0000\n\u001b\u007f\u0085\u009b';
/** A JavaScript number would round it up, to a value that the server refuses. */
const MAX_INT64 = JSON.rawJSON('9223372036854775807');
const WITHDRAWAL = { timeout: 20_000 };

const readiness = (domain, node) => [domain.object.status.status, domain.row(node)?.status];
const stranger = (fields) => ({ nodeName: 'stranger', ipAddress: '127.1.0.1', cliqueID: RACK, index: 1, ...fields });

/** A Ready domain of one node. Its daemon hears nothing, so the scenario can write the entry in the daemon's place. */
async function withDeafDaemon(world) {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.formDomain([node]);
  const resume = node.link.http.stallWatches(/./);
  // A daemon may read its clique again when the watch is silent, and must not put its Ready back then.
  const allowWrites = node.link.http.intercept((request) => (isWrite(request) ? { answer: 503 } : undefined));
  const reportNotReady = (fields, others = []) =>
    world.tamper(domain.cliqueRef(RACK), ({ daemons }) => {
      Object.assign(daemons[0], { status: 'NotReady', reason: 'IMEXExited', ...fields });
      daemons.push(...others);
    });
  const recover = () => {
    allowWrites();
    resume();
    return domain.untilReady([node]);
  };
  return { controller, node, domain, reportNotReady, recover };
}

/** The controller would prune an entry without a pod, and so hide whether it can write a status beside that entry. */
function holdRepairs({ link }) {
  return link.http.intercept((request) =>
    isWrite(request) && request.path.includes(CLIQUES.plural) ? { answer: 503 } : undefined,
  );
}

scenario(
  'IMEX dies with the bytes EF BF BF in its last line: the status is NotReady, with its words',
  async (world) => {
    await world.startController();
    const [node] = await world.addNodes(1);
    const domain = await world.formDomain([node]);
    const lastLine = `GPU ${NONCHARACTER} fell off the bus`;
    node.setImexFaults({ print: `1 ${lastLine}`, exitAtStart: lastLine });
    await until('the line', () => node.pod.daemon.lines.some((line) => line.includes('fell off the bus')));

    node.killImex();

    await expect.poll(() => readiness(domain, node), WITHDRAWAL).toEqual(['NotReady', 'NotReady']);
    await expect.poll(() => domain.condition().message).toContain('fell off the bus');
    node.setImexFaults();
    await domain.untilReady([node]);
  },
);

for (const [what, own, others] of [
  ['the bytes EF BF BF in its message', { message: `GPU ${NONCHARACTER} fell off the bus` }, []],
  ['the largest 64-bit index', {}, [stranger({ index: MAX_INT64 })]],
  [
    'a node name of 40,000 characters',
    {},
    // They sort before the real node, so a message names them. They differ only at the end, so a cut makes them alike.
    [1, 2].map((index) => stranger({ nodeName: `${'a'.repeat(39_999)}${index}`, index })),
  ],
  [
    'control characters in its node name, address or clique ID',
    {},
    ['nodeName', 'ipAddress', 'cliqueID'].map((field, position) =>
      stranger({ nodeName: `stranger-${position}`, index: position + 1, [field]: `a${CONTROLS}${NONCHARACTER}` }),
    ),
  ],
]) {
  scenario(`an entry has ${what}: Ready is withdrawn all the same`, async (world) => {
    const { controller, node, domain, reportNotReady, recover } = await withDeafDaemon(world);
    const allowRepairs = holdRepairs(controller);

    await reportNotReady(own, others);

    await expect.poll(() => readiness(domain, node), WITHDRAWAL).toEqual(['NotReady', 'NotReady']);
    allowRepairs();
    await until('the controller to prune the strangers', () => domain.cliques[0].daemons.length === 1);
    await recover();
  });
}

scenario(
  'entries hold more bytes than a status can, in fewer characters: Ready is withdrawn all the same',
  async (world) => {
    const { controller, node, domain, reportNotReady, recover } = await withDeafDaemon(world);
    const allowRepairs = holdRepairs(controller);
    // Each is 900 KB in UTF-8, and etcd takes 1.5 MiB.
    for (const id of [cliqueID(2), cliqueID(3)]) {
      const metadata = { name: cliqueName(domain.uid, id), labels: { [DOMAIN_LABEL]: domain.uid, [CLIQUE_LABEL]: id } };
      const daemons = [stranger({ nodeName: `in-${id}`, cliqueID: id, ipAddress: '€'.repeat(300_000) })];
      world.excuse(await world.api.create({ resource: CLIQUES, namespace: DRIVER_NAMESPACE }, { metadata, daemons }));
    }

    await reportNotReady();

    await expect.poll(() => readiness(domain, node), WITHDRAWAL).toEqual(['NotReady', 'NotReady']);
    allowRepairs();
    await recover();
  },
);

scenario('numNodes is the largest 64-bit integer: the domain gets a status', async (world) => {
  await world.startController();

  const domain = await world.createDomain({ numNodes: MAX_INT64 });

  await expect
    .poll(() => domain.object?.status, WITHDRAWAL)
    .toMatchObject({ status: 'NotReady', conditions: [{ type: 'Ready', status: 'False' }] });
});

scenario(
  'admission refuses a status for its message: a minimal one is written, and the full one when it is allowed',
  async (world) => {
    const { node, domain, reportNotReady, recover } = await withDeafDaemon(world);
    let isStrict = true;
    const refusals = [];
    await reviewUpdates(world.plane, 'computedomains/status', ({ status }) => {
      if (!isStrict || !JSON.stringify(status).includes('classified')) return undefined;
      refusals.push({ at: sinceBoot() });
      return { deny: 'that word is not allowed' };
    });

    await reportNotReady({ message: 'a classified fault' });

    await expect.poll(() => readiness(domain, node), WITHDRAWAL).toEqual(['NotReady', 'NotReady']);
    expect(domain.condition()).toMatchObject({ status: 'False', reason: 'NodesNotReady' });
    await untilBackedOff(() => refusals);
    await reportNotReady({ message: 'an ordinary fault' });
    await expect.poll(() => domain.condition().message).toContain('an ordinary fault');
    await reportNotReady({ message: 'another classified fault' });
    await expect.poll(() => domain.condition().message).not.toContain('an ordinary fault');
    isStrict = false;
    await expect.poll(() => domain.condition().message).toContain('another classified fault');
    await recover();
  },
);

scenario('admission refuses any status with a NotReady row: NotReady is written without rows', async (world) => {
  const { node, domain, reportNotReady, recover } = await withDeafDaemon(world);
  await reviewUpdates(world.plane, 'computedomains/status', ({ status }) =>
    status.nodes?.some((row) => row.status === 'NotReady') ? { deny: 'only good news' } : undefined,
  );

  await reportNotReady();

  await expect.poll(() => readiness(domain, node), WITHDRAWAL).toEqual(['NotReady', undefined]);
  expect(domain.condition()).toMatchObject({ status: 'False', reason: 'NodesNotReady' });
  await recover();
  // The teardown turns the row NotReady too, and must not wait for that write.
  await domain.delete();
});
