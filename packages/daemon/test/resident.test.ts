import { existsSync, mkdirSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { hintMetadata } from '@compute-domains/api/hint';
import { DOMAIN_LABEL, GPU_CLIENT_LABEL, RACK_LABEL, RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { temporaryFolder } from '../../service/test/temporary-folder.ts';
import { JobLosses } from '../src/resident/job-losses.ts';
import { parseOwnNode } from '../src/resident/own-node.ts';
import { neededDomain, planService, whyRenew } from '../src/resident/plan.ts';
import { isPodCurrent, parseStoredPod, podMetadata } from '../src/resident/pod-metadata.ts';
import { workspaceOnDisk } from '../src/resident/workspace.ts';

function node({ label, hint, cordoned, rack, annotations, client } = {}) {
  const hinted = hint && hintMetadata({ domain: 'ns/name', inUse: true, keepWarmMs: 0, ...hint });
  const labels = {
    ...hinted?.labels,
    ...(label && { [DOMAIN_LABEL]: label }),
    ...(rack && { [RACK_LABEL]: rack }),
    ...(client && { [GPU_CLIENT_LABEL]: client }),
  };
  const metadata = {
    name: 'node',
    uid: 'node-uid',
    resourceVersion: '1',
    labels,
    annotations: { ...hinted?.annotations, ...annotations },
  };
  return parseOwnNode({ metadata, spec: { unschedulable: cordoned } });
}

describe('which domain a daemon serves', () => {
  const warm = { domainUID: 'a', inUse: false, keepWarmMs: 500 };
  test.each([
    ['its label', { label: 'a' }, { kind: 'needed' }],
    ['its label, over another hint', { label: 'a', hint: { domainUID: 'b' } }, { kind: 'needed' }],
    ['its hint in use, on a cordoned node', { hint: { domainUID: 'a' }, cordoned: true }, { kind: 'needed' }],
    ['another label, over its hint', { label: 'b', hint: { domainUID: 'a' } }, { kind: 'handOver' }],
    ['another hint', { hint: { domainUID: 'b' } }, { kind: 'handOver' }],
    ['a warm hint', { hint: warm }, { kind: 'warm', until: 1500 }],
    ['a warm hint whose time is up', { hint: { ...warm, keepWarmMs: 100 } }, { kind: 'leave' }],
    ['a warm hint on a cordoned node', { hint: warm, cordoned: true }, { kind: 'leave' }],
    ['a warm hint on a node whose driver is to be replaced', { hint: warm, client: 'paused' }, { kind: 'leave' }],
    ['a warm hint on a node whose driver is in service', { hint: warm, client: 'true' }, { kind: 'warm', until: 1500 }],
    ['its label, on a node whose driver is to be replaced', { label: 'a', client: 'paused' }, { kind: 'needed' }],
    ["another domain's warm hint", { hint: { ...warm, domainUID: 'b' } }, { kind: 'leave' }],
    ['nothing', {}, { kind: 'leave' }],
  ])('%s', (_, facts, plan) => expect(planService(node(facts), 'a', 1000, 1200)).toEqual(plan));

  test('a node that has moved to another clique is not kept warm', () =>
    expect(planService({ ...node({ hint: warm }), hasMoved: true }, 'a', 1000, 1200)).toEqual({ kind: 'leave' }));

  test('a warm hint starts nothing, and nor does text that cannot name a clique', () => {
    const idle = [{ hint: warm }, { label: 'Not_A_UID' }, { hint: { domainUID: '../x' } }];
    expect(idle.map((facts) => neededDomain(node(facts)))).toEqual([undefined, undefined, undefined]);
  });
});

describe('when an idle daemon deletes its pod', () => {
  const pod = { owners: [{ kind: 'DaemonSet' }], templateHash: 'old' };
  const fresh = { cliqueID: 'one', firstRack: 'one', wasDrained: false, runsForMs: 1000, pod };
  const why = (facts, more) => whyRenew({ ...fresh, node: node(facts), ...more });

  test('its rack label moves, but not when that only goes', () => {
    expect([why({ rack: 'two' }), why({ rack: 'one' }), why({})]).toEqual([
      expect.stringContaining('clique two'),
      undefined,
      undefined,
    ]);
  });

  test('a label that never matched renews an old pod for a job, and so cannot loop', () => {
    const born = { firstRack: 'two' };
    expect(why({ rack: 'two' }, { ...born, runsForMs: 1e9 })).toBeUndefined();
    expect(why({ rack: 'two', label: 'a' }, born)).toBeUndefined();
    expect(why({ rack: 'two', label: 'a' }, { ...born, runsForMs: 61_000 })).toContain('clique two');
  });

  test('a pod is not new because its container is', () => {
    const restarted = { firstRack: 'two', pod: { ...pod, containerExit: { cause: 'a reboot' } } };
    expect(why({ rack: 'two', label: 'a' }, restarted)).toContain('clique two');
  });

  test('between two jobs, once a new template has worked elsewhere', () => {
    const daemonSet = (templateHash, isTemplateProven) => ({ daemonSet: { templateHash, isTemplateProven } });
    expect(why({ label: 'a' }, daemonSet('new', true))).toContain('new template');
    const stays = [
      why({ label: 'a' }, daemonSet('new', false)),
      why({ label: 'a' }, daemonSet('old', true)),
      why({}, daemonSet('new', true)),
    ];
    expect(stays).toEqual([undefined, undefined, undefined]);
  });

  test('after a rollback, even if the next job is there', () =>
    expect(why({ label: 'a' }, { daemonSet: { isRolledBack: true } })).toContain('rolled back'));

  test('after a drain, once the node is uncordoned or gets a job', () => {
    const drained = { wasDrained: true };
    expect(why({ cordoned: true }, drained)).toBeUndefined();
    expect(why({}, drained)).toContain('cordoned without a job');
    expect(why({ cordoned: true, label: 'a' }, drained)).toContain('cordoned without a job');
  });

  test('its DaemonSet is gone', () => expect(why({}, { pod: { ...pod, owners: [] } })).toContain('DaemonSet'));
});

describe("a daemon's pod", () => {
  const daemonSet = { kind: 'DaemonSet', name: 'ds', uid: 'ds-uid', controller: true };
  const served = { domainUID: 'a', domain: 'ns/a', since: '2026-01-01T00:00:00Z' };
  const present = (map) => Object.fromEntries(Object.entries(map ?? {}).filter(([, value]) => value !== null));
  const pod = ({ labels, annotations, ownerReferences = [daemonSet] } = {}) =>
    parseStoredPod({
      metadata: {
        name: 'pod',
        uid: 'pod-uid',
        resourceVersion: '7',
        labels: present(labels),
        annotations: present(annotations),
        ownerReferences,
      },
      spec: {},
    });
  const facts = { node: node(), cliqueID: 'one', served: undefined };

  test('needs no write while idle, and one for each change of domain', () => {
    expect(isPodCurrent({ ...facts, pod: pod() })).toBe(true);
    expect(isPodCurrent({ ...facts, pod: pod(), served })).toBe(false);
    const written = podMetadata({ ...facts, pod: pod(), served });
    expect(written).toMatchObject({
      resourceVersion: '7',
      ownerReferences: [daemonSet, { kind: 'Node', uid: 'node-uid' }],
    });
    expect(isPodCurrent({ ...facts, pod: pod(written), served })).toBe(true);
    expect(pod(podMetadata({ ...facts, pod: pod(written) }))).toEqual(pod());
  });

  test('keeps the record of a restart until the Node has it and the domain has gone', () => {
    const restart = { time: '2026-01-01T00:00:05Z', cause: 'it died' };
    const annotations = { [RESTARTS_ANNOTATION]: JSON.stringify({ ...restart, count: 1, domainUID: 'a' }) };
    const recorded = node({ annotations: { [RESTARTS_ANNOTATION]: JSON.stringify([{ ...restart, domain: 'ns/a' }]) } });
    const drops = (more) =>
      RESTARTS_ANNOTATION in podMetadata({ ...facts, pod: pod({ annotations }), ...more }).annotations;
    expect([drops({}), drops({ node: recorded, served }), drops({ node: recorded })]).toEqual([false, false, true]);
  });
});

describe('the workspace', () => {
  function setUp() {
    const root = temporaryFolder({ hosts: '127.0.0.1\tlocalhost\n' });
    const [imexDir, workDir, imexStateDir, logs] = ['imexd', 'work', 'state', 'logs'].map((name) => `${root}/${name}`);
    for (const folder of [imexDir, workDir, imexStateDir, logs]) mkdirSync(folder);
    const template = `IMEX_NODE_CONFIG_FILE={{ .IMEXDaemonNodesConfigPath }}\nSTATS_FILE_NAME=${logs}/stats\nLOG_FILE_NAME=${logs}/stdout\n`;
    writeFileSync(`${imexDir}/imexd.cfg.tmpl`, template);
    const settings = {
      imexDir,
      workDir,
      imexStateDir,
      hostsFile: `${root}/hosts`,
      podIP: '10.0.0.1',
      podUID: 'pod',
      overrides: new Map(),
    };
    const workspace = workspaceOnDisk(settings);
    const write = () => {
      const files = workspace.filesFor({ domainUID: 'a', dnsNameFormat: 'plain', maxNodes: 2 });
      return [files.syncConfig(), files.syncNodes(), files.syncHosts(new Map([[1, '10.0.0.2']]))];
    };
    return { ...settings, logs, workspace, write };
  }

  test('a wipe removes all that IMEX read or wrote, and nothing else', () => {
    const { workspace, write, workDir, imexStateDir, hostsFile, logs } = setUp();
    write();
    const gone = [`${imexStateDir}/persist.dat`, `${logs}/stats`, `${logs}/stats.1`];
    for (const file of [...gone, `${logs}/stats-of-another`]) writeFileSync(file, '');
    symlinkSync('/dev/null', `${logs}/stdout`);
    workspace.wipe();
    expect([...gone, `${workDir}/imexd.cfg`, `${workDir}/nodes.cfg`].filter(existsSync)).toEqual([]);
    expect([`${logs}/stats-of-another`, `${logs}/stdout`].every(existsSync)).toBe(true);
    expect(readFileSync(hostsFile, 'utf8')).toBe('127.0.0.1\tlocalhost\n');
  });

  test("it works on when the kubelet plugin's directory has gone", () => {
    const { workspace, write, imexDir } = setUp();
    rmSync(imexDir, { recursive: true });
    workspace.writeJobMark({ domainUID: 'a', domain: '', podUID: 'pod', time: '' });
    expect([write(), workspace.readJobMark()]).toEqual([[true, true, true], undefined]);
  });

  test.each([
    ['another pod', 'next', undefined, 'the daemon pod was replaced'],
    ['the next container', 'pod', { time: '2026-01-01T00:00:09Z', cause: 'exit code 137' }, 'exit code 137'],
    [
      'one whose pod still shows an earlier exit',
      'pod',
      { time: '2025-01-01T00:00:00Z', cause: 'old' },
      "the daemon's container ended",
    ],
  ])('the end of IMEX under a job is recorded once by %s', (_, podUID, containerExit, cause) => {
    const { workspace } = setUp();
    const noted = [];
    const losses = (uid) =>
      new JobLosses({
        workspace,
        podUID: uid,
        clock: { date: () => new Date('2026-01-01T00:00:00Z') },
        restarts: { noteEnd: (text, { domainUID }) => noted.push([text, domainUID]) },
      });
    losses('pod').follow({ domainUID: 'a', domain: 'ns/a' });
    for (let container = 0; container < 2; container++) losses(podUID).inherit({ containerExit });
    expect(noted).toEqual([[cause, 'a']]);
  });
});
