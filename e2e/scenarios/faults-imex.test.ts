import { mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { podRestartsOf } from '@compute-domains/api/restarts';
import { expect } from 'vitest';
import { isWrite } from '../harness/network/interceptor.ts';
import { JOURNAL } from '../harness/nodes/imex-journal.ts';
import { clogLogPipe } from '../harness/nodes/log-pipe.ts';
import { BASE_PATH, STAND_IN } from '../harness/paths.ts';
import { lowerLimit } from '../harness/processes/limits.ts';
import { descendantsOf, footprintOf, isRunning, sinceBoot } from '../harness/processes/proc.ts';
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
  const [node] = await world.addNodes(1);
  prepare(node);
  await world.startController();
  const domain = await world.createDomain({ numNodes: 1 });
  await domain.add([node]);
  return { node, domain };
}

/** Waits for a warning or an error in a daemon's log. It fails at once if the daemon exits instead. */
async function untilLogged(daemon, text) {
  const isMatch = (line) => /^\S+ (WARN|ERROR) /.test(line) && line.includes(text);
  const line = await until(`"${text}"`, () => daemon.exit ?? daemon.lines.find(isMatch));
  expect(daemon.exit, daemon.lines.at(-1)).toBeUndefined();
  return line;
}

const restartsOf = async (world, node) =>
  podRestartsOf((await world.api.client.get(node.pod.ref)).metadata.annotations);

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
  const [peer] = await world.addNodes(1);
  const { node, domain } = await startUnder(world, (slow) => slow.setImexFaults({ startDelay: 4 }));
  await until('IMEX to have read the hosts file', () => node.imex()?.addresses.length);
  await domain.add([peer]);

  await domain.untilReady([node, peer]);
  await until('the look-up', () => node.imex().addresses.includes(peer.pod.ip));
  expect(node.imexRuns()).toHaveLength(1);
});

scenario('IMEX crashes: NotReady at once, restarted, Ready again', async (world) => {
  const { node, domain } = await lone(world);
  await world.settle();
  const from = world.recorder.cliques.changes.length;

  node.killImex();

  const entries = () => world.recorder.cliques.changes.slice(from).map(({ after }) => after.daemons[0]);
  // The time-out is shorter than the wait for the next probe, so the daemon must have noticed the exit itself.
  await until('NotReady', () => entries().length > 0, { timeoutMs: 5000 });
  await expect.poll(entries).toMatchObject([
    { status: 'NotReady', reason: 'IMEXExited', index: 0 },
    { status: 'Ready', index: 0 },
  ]);
  await domain.untilReady([node]);
  expect(node.imexRuns()).toHaveLength(2);
  await expect
    .poll(() => restartsOf(world, node))
    .toMatchObject({ count: 1, cause: 'nvidia-imex was killed by SIGKILL' });

  // The next container counts the IMEX that ended with this one, and goes on from there.
  await node.pod.endContainer('SIGTERM');
  await until('the next IMEX', () => node.imexRuns()[2]?.upAt);
  await domain.untilReady([node]);
  await expect.poll(() => restartsOf(world, node)).toMatchObject({ count: 2 });

  await world.settle();

  // A record that the server holds up delays neither the entry nor IMEX.
  const { promise: held, resolve: release } = Promise.withResolvers();
  let podWrites = 0;
  // The record is the first write to the pod. The second is the check that comes before a Ready.
  node.link.http.intercept(({ path }) =>
    path.includes('/pods/') && ++podWrites === 1 ? { sendAfter: held } : undefined,
  );
  const again = entries().length;
  node.killImex();
  await expect.poll(() => entries().slice(again)).toMatchObject([{ status: 'NotReady' }, { status: 'Ready' }]);
  expect(await restartsOf(world, node)).toMatchObject({ count: 2 });
  release();
  await expect.poll(() => restartsOf(world, node)).toMatchObject({ count: 3 });
});

scenario('IMEX answers READY, but logs an error and refuses a peer: the entry says both', async (world) => {
  const [node, odd] = await world.addNodes(2);
  node.env.PEER_CHECK_INTERVAL = '200ms';
  await world.startController();
  odd.setImexFaults({ nodeList: 'another' });
  const domain = await world.formDomain([node, odd]);

  node.setImexFaults({ print: '50 cannot import memory from node 0' });
  // Runbooks send this to NVIDIA's daemon for a stack dump.
  node.pod.daemon.signal('SIGUSR2');

  await expect
    .poll(() => domain.entry(node))
    .toMatchObject({
      status: 'Ready',
      advice: 'cannot import memory from node 0',
      peerMessage: `the node lists differ: not connected to ${odd.name} (MAP_MISMATCH)`,
      peerDetails: { count: 1, peers: [{ node: odd.name, cause: 'nodeList' }] },
    });
  expect(node.imexRuns()).toHaveLength(1);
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
    await world.settle();
    const writes = node.link.http.requests.filter((request) => isWrite(request) && request.path.includes('cliques'));
    expect(writes.filter(({ code }) => code < 300)).toHaveLength(2);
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
  // When the daemon exits, the harness kills what it left running. Holding the daemon at its last write shows that it
  // was the daemon that killed IMEX.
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
  node.setImexFaults({ ctlError: 'the real cause|see the usage', state: 'WAITING_FOR_RECOVERY' });
  expect(await untilLogged(node.pod.daemon, 'see the usage')).toContain('output="the real cause\\nsee the usage"');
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
    await until(
      'both to answer',
      () => domain.entry(sick)?.reason === 'IMEXNotReady' && domain.entry(sound)?.status === 'Ready',
    );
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

// The tests may run as root, whom permissions do not stop. A directory in the file's place stops everyone.
for (const [what, verb, pathOf] of [
  ['config directory', 'read', (node) => `${node.imexDir}/imexd.cfg`],
  ['hosts file', 'write', (node) => node.hostsFile],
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
      expect(child.lines.at(-1)).toContain(`compute-domain-daemon: cannot ${verb} ${pathOf(node)}: `);
      await until('the entry to go', () => !domain.entry(node));
      await world.startController();
      expect((await domain.untilReason('DaemonPodFailing')).message).toContain(pathOf(node));
    },
  );
}

scenario(
  'the hosts file stops being writable: IMEX runs on, the entry says so, and it is tried again',
  async (world) => {
    const { node, domain } = await lone(world);
    const { daemon } = node.pod;
    const [peer] = await world.addNodes(1);
    const complaint = `cannot write ${node.hostsFile}: `;
    const makeRoom = await lowerLimit(daemon.pid, 'fsize', 0);

    await domain.add([peer]);

    await untilLogged(daemon, complaint);
    await expect
      .poll(() => domain.entry(node))
      .toMatchObject({
        status: 'Ready',
        peerReason: 'PeerLinksUnknown',
        peerMessage: expect.stringContaining(complaint),
      });
    await domain.untilReady([node, peer]);
    await makeRoom();
    await until('IMEX to learn of its peer', () => node.imex().addresses.includes(peer.pod.ip));
    await until('the complaint to go', () => !domain.entry(node).peerMessage?.includes(complaint));
    expect([daemon.exit, node.imexRuns().length]).toEqual([undefined, 1]);
  },
);

scenario('the daemon has no free descriptor for a while: IMEX runs on, and the daemon catches up', async (world) => {
  const { node, domain } = await lone(world);
  const { daemon } = node.pod;
  const [peer] = await world.addNodes(1);
  const relent = await lowerLimit(daemon.pid, 'nofile', 3);

  await domain.add([peer]);

  await untilLogged(daemon, `cannot write ${node.hostsFile}: `);
  // The ctl tool cannot be started either.
  await expect.poll(() => domain.entry(node).status).toBe('NotReady');
  await relent();
  await until('IMEX to learn of its peer', () => node.imex().addresses.includes(peer.pod.ip));
  await domain.untilReady([node, peer]);
  expect([daemon.exit, node.imexRuns().length]).toEqual([undefined, 1]);
});

scenario(
  'the config directory is full and IMEX dies: it restarts, and waits only if a file is missing',
  async (world) => {
    // IMEX would inherit the daemon's limit, and the stand-in must still write its journal.
    const { node, domain } = await startUnder(world, ({ dir, env }) => {
      mkdirSync(`${dir}/bin`);
      const wrapper = `#!/bin/sh\nulimit -S -f unlimited\nexec "${STAND_IN}/nvidia-imex" "$@"\n`;
      writeFileSync(`${dir}/bin/nvidia-imex`, wrapper, { mode: 0o755 });
      env.PATH = `${dir}/bin:${STAND_IN}:${BASE_PATH}`;
    });
    await domain.untilReady([node]);
    const { daemon } = node.pod;
    const makeRoom = await lowerLimit(daemon.pid, 'fsize', 0);

    node.killImex();

    await until('a second IMEX', () => daemon.exit ?? node.imexRuns()[1]?.upAt);
    expect(daemon.exit, daemon.lines.at(-1)).toBeUndefined();
    await domain.untilReady([node]);

    rmSync(`${node.imexDir}/nodes.cfg`);
    node.killImex();

    await untilLogged(daemon, `cannot write ${node.imexDir}/nodes.cfg: `);
    await expect.poll(() => domain.row(node).status).toBe('NotReady');
    await world.settle();
    expect(node.imexRuns()).toHaveLength(2);
    await makeRoom();
    await domain.untilReady([node]);
    expect([daemon.exit, node.imexRuns().length]).toEqual([undefined, 3]);
  },
);

/** A Ready node whose daemon writes its log into a pipe that nobody reads. */
async function unheard(world) {
  const [node] = await world.addNodes(1);
  const pipe = await clogLogPipe(node);
  await world.startController();
  return { node, pipe, domain: await world.formDomain([node]) };
}

async function flood(node, lines) {
  node.setImexFaults({ print: `${lines} the same complaint, once more` });
  const hasPrinted = () => readFileSync(`${node.imexDir}/${JOURNAL}`, 'utf8').includes('"printed"');
  await until('IMEX to have printed it all', hasPrinted, { timeoutMs: 120_000 });
}

scenario('nobody reads the log and IMEX prints 500,000 lines: they are dropped and counted', async (world) => {
  const { node, pipe, domain } = await unheard(world);
  const { pid } = node.pod.daemon;
  const before = footprintOf(pid).peakRssMiB;

  await flood(node, 500_000);

  // Keeping every line would take about 250 MiB. The bound leaves room for garbage that is yet to be collected.
  expect(footprintOf(pid).peakRssMiB - before).toBeLessThan(100);
  const lines = pipe.read();
  const warning = await until('the warning', () => lines.find((line) => / WARN +dropped log lines /.test(line)));
  const dropped = Number(/ count=(\d+)/.exec(warning)[1]);
  expect(dropped).toBeGreaterThan(450_000);
  expect(dropped).toBeLessThan(500_000);
  await domain.untilReady([node]);
  expect(node.imexRuns()).toHaveLength(1);
});

scenario('nobody reads the log and its pipe is full: SIGTERM still ends the daemon', async (world) => {
  const { node, domain } = await unheard(world);
  await flood(node, 20_000);
  node.startsContainers = false;

  // The harness sends SIGKILL at the end of the grace period.
  expect(await node.pod.endContainer('SIGTERM')).toEqual({ code: 0, signal: null });
  await until('the entry to go', () => !domain.entry(node));
});

for (const [what, BUG] of [
  ['an exception that nothing catches', 'throw'],
  ['a rejection that nothing awaits', 'reject'],
]) {
  scenario(`${what} in the daemon: it is logged, IMEX runs on, and a later crash is reported`, async (world) => {
    const preload = JSON.stringify(`${import.meta.dirname}/../harness/processes/bug-on-signal.cjs`);
    const { node, domain } = await startUnder(world, ({ env }) =>
      Object.assign(env, { BUG, NODE_OPTIONS: `--require ${preload}` }),
    );
    await domain.untilReady([node]);
    const { daemon } = node.pod;
    const { pid } = node.imex();

    daemon.signal('SIGUSR2');

    expect(await untilLogged(daemon, 'unexpected error')).toMatch(/^\S+ ERROR .*a planted bug/);
    await world.settle();
    expect(node.imex().pid).toBe(pid);
    node.setImexFaults({ exitAtStart: 'after the bug' });
    node.killImex();
    await expect.poll(() => domain.condition().message).toContain('after the bug');
    node.setImexFaults();
    await domain.untilReady([node]);
    expect(daemon.exit).toBeUndefined();
  });
}
