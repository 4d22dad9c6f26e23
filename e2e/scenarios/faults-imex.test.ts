import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { expect } from 'vitest';
import { BASE_PATH, STAND_IN } from '../harness/paths.ts';
import { descendantsOf, isRunning, sinceBoot } from '../harness/processes/proc.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();

async function lone(world) {
  const controller = await world.startController();
  const [node] = await world.addNodes(1);
  return { controller, node, domain: await world.formDomain([node]) };
}

/** A domain whose one node has started under the given faults. */
async function startUnder(world, prepare) {
  await world.startController();
  const [node] = await world.addNodes(1);
  prepare(node);
  const domain = await world.createDomain({ numNodes: 1 });
  await domain.add([node]);
  return { node, domain };
}

const wasEverReady = (world) =>
  world.recorder.cliques.changes.some(({ after }) => after?.daemons.some(({ status }) => status === 'Ready'));

scenario(
  'two peers change address within one signal window: the last signal handled comes after the last change',
  async (world) => {
    const { controller, node, domain } = await lone(world);
    await controller.kill();
    const ref = domain.cliqueRef(cliqueID(1));
    const peer = (index, ipAddress) => ({
      nodeName: `peer-${index}`,
      ipAddress,
      cliqueID: cliqueID(1),
      index,
      status: 'NotReady',
    });

    await world.tamper(ref, ({ daemons }) => daemons.push(peer(1, '127.1.0.1')));
    await until('the first signal', () => node.imex().addresses[1] === '127.1.0.1');
    await world.tamper(ref, ({ daemons }) => daemons.push(peer(2, '127.1.0.2')));
    await until('the second signal', () => node.imex().addresses[2] === '127.1.0.2');
    expect(node.imex()).toMatchObject({ ignoredSignals: 0, signalsAt: [expect.any(Number), expect.any(Number)] });

    await world.tamper(ref, ({ daemons }) => Object.assign(daemons[1], { status: 'Ready' }));
    // A signal for this change would be sent when the window reopens.
    await until('the window to have reopened', () => sinceBoot() > node.imex().signalsAt[1] + 7000);
    expect(await (await fetch(`http://${node.pod.ip}:8081/metrics`)).text()).toContain(
      'compute_domains_imex_signals_total 2\n',
    );
    expect(node.imex().signalsAt).toHaveLength(2);
  },
);

scenario('a peer joins while IMEX is starting: the signal waits until it is up', async (world) => {
  const { node, domain } = await startUnder(world, (slow) => slow.setImexFaults({ startDelay: 4 }));
  await until('IMEX to have read the hosts file', () => node.imex()?.addresses.length);
  const [peer] = await world.addNodes(1);
  await domain.add([peer]);

  await domain.untilReady([node, peer]);
  await until('the look-up', () => node.imex().addresses.includes(peer.pod.ip));
  expect(node.imexRuns()).toHaveLength(1);
});

scenario('IMEX crashes: NotReady at once, restarted, Ready again', async (world) => {
  const { node, domain } = await lone(world);
  const from = world.recorder.cliques.changes.length;

  node.killImex();

  const entries = () => world.recorder.cliques.changes.slice(from).map(({ after }) => after.daemons[0]);
  // Sooner than the next probe would have shown it.
  await until('NotReady', () => entries().length > 0, { timeoutMs: 5000 });
  await expect.poll(entries).toMatchObject([
    { status: 'NotReady', reason: 'IMEXExited', index: 0 },
    { status: 'Ready', index: 0 },
  ]);
  await domain.untilReady([node]);
  expect(node.imexRuns()).toHaveLength(2);
});

scenario(
  'IMEX exits at start again and again: back-off, never Ready, and its error reaches the operator',
  async (world) => {
    const { node, domain } = await startUnder(world, (broken) =>
      broken.setImexFaults({ exitAtStart: 'cannot open the session: NV_ERR_IN_USE' }),
    );

    await until('five starts', () => node.imexRuns().length >= 5);

    const starts = node.imexRuns().map(({ startedAt }) => startedAt);
    expect(starts[4] - starts[3]).toBeGreaterThan(750);
    await expect
      .poll(() => domain.condition().message)
      .toContain('exited with 1: cannot open the session: NV_ERR_IN_USE');
    expect(wasEverReady(world)).toBe(false);
    expect(world.recorder.cliques.changes).toHaveLength(2);
    await world.settle();
    node.setImexFaults();
    await domain.untilReady([node]);
  },
);

scenario('IMEX ignores SIGTERM: it is killed, and the daemon still leaves inside the grace period', async (world) => {
  const { node, domain } = await lone(world);
  const { pid } = node.imex();
  node.setImexFaults({ ignoreSigterm: 1 });
  node.startsContainers = false;
  const { daemon } = node.pod;
  // The harness would kill IMEX with the container, so the daemon is held at its last write to see who did.
  const { promise: held, resolve: release } = Promise.withResolvers();
  node.link.http.intercept(({ method }) =>
    method === 'PATCH' && node.imexRuns()[0].sigtermAt ? { sendAfter: held } : undefined,
  );

  const exit = node.pod.endContainer('SIGTERM');

  await until('IMEX to be killed', () => !isRunning(pid));
  expect(daemon.exit).toBeUndefined();
  release();
  expect(await exit).toMatchObject({ code: 0 });
  await until('the entry to go', () => !domain.entry(node));
});

scenario(
  'the ctl tool hangs: a time-out, NotReady with the cause, no restart, no orphan and no zombie',
  async (world) => {
    const { node, domain } = await lone(world);
    const { pid } = node.pod.daemon;

    node.setImexFaults({ ctl: 'hang' });
    const hung = await until('the tool and its child', () => {
      const others = descendantsOf(pid).filter((info) => info.pid !== node.imex().pid);
      return others.length === 2 && others;
    });

    await expect
      .poll(() => domain.entry(node))
      .toMatchObject({
        status: 'NotReady',
        reason: 'ProbeFailed',
        message: 'nvidia-imex-ctl did not answer within 5s',
      });
    node.setImexFaults();
    await domain.untilReady([node]);
    expect(hung.filter((info) => isRunning(info.pid))).toEqual([]);
    await expect.poll(() => descendantsOf(pid).map((info) => info.pid)).toEqual([node.imexRuns()[0].pid]);
  },
);

scenario('the ctl tool is missing: NotReady with the cause', async (world) => {
  const { node, domain } = await startUnder(world, (bare) => {
    mkdirSync(`${bare.dir}/bin`);
    symlinkSync(`${STAND_IN}/nvidia-imex`, `${bare.dir}/bin/nvidia-imex`);
    bare.env.PATH = `${bare.dir}/bin:${BASE_PATH}`;
  });

  await expect
    .poll(() => domain.entry(node))
    .toMatchObject({ reason: 'ProbeFailed', message: 'nvidia-imex-ctl was not found on PATH' });
  expect(wasEverReady(world)).toBe(false);
});

scenario('IMEX itself is missing: NotReady with the cause', async (world) => {
  const { node, domain } = await startUnder(world, (bare) => Object.assign(bare.env, { PATH: BASE_PATH }));

  await expect
    .poll(() => domain.entry(node))
    .toMatchObject({ reason: 'IMEXExited', message: 'nvidia-imex was not found on PATH' });
});

scenario('the ctl tool answers something else: NotReady with the answer, and no restart', async (world) => {
  const { node, domain } = await startUnder(world, (waiting) =>
    waiting.setImexFaults({ state: 'WAITING_FOR_RECOVERY' }),
  );

  await expect
    .poll(() => domain.entry(node))
    .toMatchObject({ reason: 'IMEXNotReady', message: 'IMEX answers WAITING_FOR_RECOVERY' });
  node.setImexFaults({ ctl: 'READY soon' });
  await expect
    .poll(() => domain.entry(node))
    .toMatchObject({ reason: 'ProbeFailed', message: 'nvidia-imex-ctl printed "READY soon\\n"' });
  expect(wasEverReady(world)).toBe(false);
  node.setImexFaults();
  await domain.untilReady([node]);
  expect(node.imexRuns()).toHaveLength(1);
});

scenario(
  "another pod on the node overwrites the config: it is put back, and that pod's IMEX is not asked",
  async (world) => {
    await world.startController();
    const [sick, sound] = await world.addNodes(2);
    sick.setImexFaults({ state: 'WAITING_FOR_RECOVERY' });
    const domain = await world.createDomain();
    await domain.add([sick, sound]);
    await until('both to answer', () => domain.entry(sick)?.reason === 'IMEXNotReady' && sound.pod?.isReady);
    const file = `${sick.imexDir}/imexd.cfg`;
    const config = readFileSync(file, 'utf8');

    writeFileSync(file, config.replace(sick.pod.ip, sound.pod.ip));

    await until('the config to be put back', () => readFileSync(file, 'utf8') === config);
    const statuses = world.recorder.cliques.changes.flatMap(({ after }) =>
      after.daemons.filter(({ nodeName }) => nodeName === sick.name).map(({ status }) => status),
    );
    expect(statuses).not.toContain('Ready');
    sick.setImexFaults();
    await domain.untilReady([sick, sound]);
    expect(sick.imexRuns()).toHaveLength(1);
  },
);

// A directory in the file's place stops root too, which no permission would.
for (const [what, pathOf] of [
  ['config directory', (node) => `${node.imexDir}/imexd.cfg`],
  ['hosts file', (node) => node.hostsFile],
]) {
  scenario(
    `the ${what} is not writable at start: a non-zero exit naming the path, and no Ready entry left`,
    async (world) => {
      const { controller, node, domain } = await lone(world);
      await controller.kill();
      node.startsContainers = false;
      await node.pod.endContainer('SIGKILL');
      expect(domain.entry(node).status).toBe('Ready');
      rmSync(pathOf(node));
      mkdirSync(pathOf(node));

      node.startsContainers = true;
      const { child } = await until('the next container', () => world.simulator.runs[1]);
      node.startsContainers = false;

      expect(await child.exited).toMatchObject({ code: 1 });
      expect(child.lines.at(-1)).toContain(`compute-domain-daemon: cannot write ${pathOf(node)}: `);
      await until('the entry to go', () => !domain.entry(node));
      await world.startController();
      expect((await domain.untilReason('DaemonPodFailing')).message).toContain(pathOf(node));
    },
  );
}

scenario(
  'the hosts file stops being writable: the daemon leaves in order and exits non-zero naming the path',
  async (world) => {
    const { node, domain } = await lone(world);
    const { daemon } = node.pod;
    node.startsContainers = false;
    node.pod.dismiss();
    rmSync(node.hostsFile);
    mkdirSync(node.hostsFile);

    expect(await daemon.exited).toMatchObject({ code: 1 });
    expect(daemon.lines.at(-1)).toContain(`cannot write ${node.hostsFile}`);
    expect(node.imexRuns()[0].sigtermAt).toBeDefined();
    await until('the entry to go', () => !domain.entry(node));
  },
);
